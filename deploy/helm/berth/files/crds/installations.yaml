apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: installations.berth.internal
spec:
  group: berth.internal
  names:
    kind: Installation
    plural: installations
    singular: installation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespace
      name: Namespace
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Names the installation of Berth that serves this cluster. The allocator writes
          it.
        properties:
          spec:
            properties:
              namespace:
                description: Where that Berth is installed.
                pattern: ^[a-z0-9][-a-z0-9]{0,62}$
                type: string
            required:
            - namespace
            type: object
        required:
        - spec
        title: Serving
        type: object
    served: true
    storage: true
