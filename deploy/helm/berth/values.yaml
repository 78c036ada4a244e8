# A cluster has one Berth, so object names are fixed and ignore the release name.

# Required. The cluster's name, as it appears in the tags of its network interfaces.
clusterName: ""
# Required. The VPC of the cluster's nodes, like vpc-0123456789abcdef0.
vpcId: ""

image:
  # No image is published: build deploy/Dockerfile and push it where your nodes can pull it.
  repository: berth
  # Defaults to the chart's appVersion.
  tag: ""
  # Pins the image, like sha256:0123... It may also be part of the tag or the repository.
  digest: ""
  pullPolicy: IfNotPresent
# Like [{name: my-pull-secret}].
imagePullSecrets: []

# Only the allocator calls AWS. It needs the rights in deploy/iam-policy.json.
# For EKS Pod Identity, associate a role with the ServiceAccount berth-allocator and set nothing here.
aws:
  # Defaults to what the AWS SDK finds.
  region: ""
  # The role for IRSA, put on the allocator's ServiceAccount.
  irsaRoleArn: ""
  # A role to assume for EC2 calls, from whichever credentials the allocator has.
  roleArn: ""

# These fill the ConfigMap berth. Changes apply to all nodes without a restart.
addresses:
  # Turning this off leaves running pods their addresses.
  enabled: true
  # Take /28 prefixes on Nitro instances, for 16 times as many pods a node.
  prefixDelegation: false
  # Free addresses to keep on a node. null means 3, or 1 with prefixes.
  warmIpTarget: null
  # Least addresses to hold on a node. null means 3.
  minimumIpTarget: null
  # Wholly free prefixes to keep. Counts only when neither target above is positive.
  warmPrefixTarget: null
  # Read this ConfigMap instead, like kube-system/amazon-vpc-cni. The values above are then unused.
  existingConfigMap: ""

# AddressPolicies by name. Each overrides the settings above for the nodes that it selects, like:
#   builds:
#     nodeSelector: {matchLabels: {team: builds}}
#     minimumIpTarget: 29
addressPolicies: {}

# Every process has replicas, resources and extraArgs, and may set any value from the end of this file
# for itself. One replica leads and the others stand by. The memory limits leave room to spare at
# 5,000 nodes: see `scale` in docs/benchmark.md. There are no CPU limits, because throttling would delay pods.
allocator:
  # How long a freed address rests before it is reused or given back.
  cooldown: 30s
  # How long surplus addresses are kept, so that churn costs few EC2 calls.
  releaseDelay: 60s
  # How often the pools are compared with EC2.
  resyncInterval: 60s
  # How often to look for leaked network interfaces.
  sweepInterval: 5m
  # Report what the sweep finds, but do not delete it.
  sweepDryRun: false
  # With addresses.prefixDelegation, take single addresses while the subnet has no free /28.
  prefixFallback: true
  # Free addresses of each subnet that warm targets leave to others, such as load balancers and new nodes.
  # A load balancer needs 8. A waiting pod may still take them.
  subnetReserve: 8
  # Free addresses of each subnet that not even a waiting pod may take.
  subnetFloor: 0
  # Either of those two for one subnet, like {subnet-0123456789abcdef0: {reserve: 32, floor: 8}}.
  subnets: {}
  # How often to find out who holds the addresses of each subnet that has a pool.
  surveyInterval: 5m
  # Budgets in place of AWS's documented limits, like {AssignPrivateIpAddresses: {burst: 500, rate: 50}}.
  ec2Quota: {}
  # Serve the VPC resource controller's introspection routes here. Empty serves none. They have no
  # authentication, so prefer 127.0.0.1:22775 and kubectl port-forward.
  introspectBindAddr: ""
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []

nodeReconciler:
  # Keep new pods off a node that is out of addresses, with a NoSchedule taint. Grants the right to patch Nodes.
  taintStarvedNodes: true
  # Label each managed Node with its subnet, as berth.internal/subnet. It stays if Berth stops managing the Node.
  # Grants the right to patch Nodes too.
  labelSubnet: true
  replicas: 2
  resources:
    requests: {cpu: 25m, memory: 64Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []

podReconciler:
  # Serve a pod that reaches a managed node without requesting an address, after those that did.
  serveUnrequested: true
  # Evict a pod that waits on a tainted node, if its controller replaces it at no cost. Grants the right to
  # evict pods, and needs nodeReconciler.taintStarvedNodes.
  evictStarvedPods: false
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 2Gi}
  extraArgs: []
  extraEnv: []

cninodeReconciler:
  # Looks after CNINode objects. It stands by while the VPC resource controller's Lease exists.
  enabled: true
  replicas: 2
  resources:
    requests: {cpu: 25m, memory: 64Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []

chaperon:
  # Admiralty's PodChaperon controller. Off by default, because it may create pods in any namespace.
  enabled: false
  # When a missing pod is created again: immediate or delayed. Empty keeps the binary's default.
  recreate: ""
  replicas: 2
  resources:
    requests: {cpu: 25m, memory: 64Mi}
    limits: {memory: 2Gi}
  extraArgs: []
  extraEnv: []

# Runs only when tls.mode is certifier.
certifier:
  replicas: 2
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}
  extraArgs: []
  extraEnv: []

# Adds the address request to Windows pods, so that the scheduler respects each node's capacity.
webhook:
  enabled: true
  # Give a pod its address as it is bound, and refuse a Binding to a node that is out of addresses.
  assignAtBinding: true
  # For an API server that cannot reach Services: the full URL, ending in /mutate-v1-pod.
  # The certificate must cover its host; see tls.extraNames.
  url: ""
  # The pods' own port, which must be free on the node with podReconciler.hostNetwork.
  port: 9443
  # Ignore lets Windows pods be created while Berth is down, without their request. Fail refuses them. It never
  # applies to another pod, or to a Binding.
  failurePolicy: Ignore
  # Limits the webhook to the pods of these namespaces.
  namespaceSelector: {}

# Refuses forged or edited address annotations, and limits the node-reconciler to its one taint and one label.
admissionPolicy:
  enabled: true
  # Who may write the annotation besides the pod-reconciler.
  # The defaults keep AWS's VPC resource controller working beside Berth.
  allowedUsers:
    - eks:vpc-resource-controller
    - system:serviceaccount:kube-system:vpc-resource-controller
    - system:serviceaccount:kube-system:eks-vpc-resource-controller
  # Who may write it only on pods of Admiralty's virtual nodes, like system:serviceaccount:admiralty:admiralty.
  proxyPodUsers: []
  # Let aws-node change only its two labels on Nodes, as a webhook of the VPC resource controller does.
  limitAwsNode: true

# Certificates for the allocator and the webhook. The chart makes no keys, so that renders repeat.
tls:
  # certifier: berth-certifier makes and renews them in the cluster.
  # cert-manager: cert-manager does. It must be installed already.
  # existing: you supply the Secrets.
  mode: certifier
  # More DNS names or IP addresses for both certificates. Unused in mode existing.
  extraNames: []
  certManager:
    # Like {kind: ClusterIssuer, name: my-ca}; the issuer must fill in ca.crt.
    # Empty gives Berth a self-signed CA of its own.
    issuerRef: {}
  existing:
    # Holds tls.crt, tls.key and ca.crt, for berth-allocator.<namespace>.svc.
    allocatorSecret: ""
    # Holds tls.crt and tls.key, for berth-webhook.<namespace>.svc.
    webhookSecret: ""
    # The CA that signed the webhook's certificate, as PEM.
    caBundle: ""

# CRDs are upgraded with the chart and kept on uninstall. Turn off any that something else owns.
crds:
  nodeAddressPool: true
  addressPolicy: true
  installation: true
  # EKS installs this one itself.
  cniNode: true
  # Rendered only with chaperon.enabled. Admiralty's chart installs it too.
  podChaperon: true

# The timings of every process's Lease. Empty keeps the binaries' defaults.
lease:
  # How long a standby waits for a silent leader, like 15s. Fail-over after a kill takes about this long.
  duration: ""
  # How long a leader acts after its last renewal, like 10s. It must be shorter than the duration.
  renewDeadline: ""

# Keeps a busy API server from starving Berth: its calls for Leases go to the built-in priority level
# leader-election, and its other calls to workload-high.
flowSchema:
  enabled: true

# Limits ingress only. The metrics and webhook ports stay open to all.
networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the allocator's gRPC port, besides the reconcilers.
  allocatorPeers: []

# After an uninstall, a Job removes node capacity and taints, NodeAddressPools and CNINode finalizers.
uninstallHook:
  enabled: true
  # For each of its containers. The Job also takes its own nodeSelector, tolerations and affinity.
  resources:
    requests: {cpu: 25m, memory: 64Mi}
    limits: {memory: 1Gi}

# helm test runs berth-allocator check, with the allocator's ServiceAccount and extraEnv.
helmTest:
  enabled: true

logLevel: info

otlp:
  # An OTLP collector for traces, like http://collector.monitoring:4317. Empty exports none.
  endpoint: ""
  # grpc, http/protobuf or http/json. Empty means grpc.
  protocol: ""
  # OTEL_TRACES_SAMPLER, like parentbased_traceidratio.
  sampler: ""
  # OTEL_TRACES_SAMPLER_ARG, like 0.1.
  samplerArg: ""

monitoring:
  # Scrape every process, as the job berth-<process>. Needs the Prometheus Operator.
  serviceMonitor: false
  # A PrometheusRule from files/alerts.yaml, which relies on those job names. Needs the operator too.
  alerts: false
  # Changes to single alerts. A threshold replaces the number that ends the alert's expression. Like:
  #   BerthSubnetIsNearlyFull: {threshold: 64, for: 30m}
  #   BerthIsStandingBy: {enabled: false}
  alertOverrides: {}
  # A ConfigMap with files/dashboard.json, labelled for Grafana's sidecar.
  dashboard: false
  # Added to these three, for whatever selects them. Like {release: kube-prometheus-stack}.
  labels: {}
  # Goes before docs/troubleshooting.md in the alerts' links. Like https://git.example.com/berth/blob/main.
  docsUrl: ""

# Added to every object.
commonLabels: {}

# The rest applies to every pod. A process's own value replaces one of these five:
priorityClassName: system-cluster-critical
tolerations: []
affinity: {}
# Empty spreads replicas over nodes and zones where it can. A missing labelSelector selects the process.
topologySpreadConstraints: []
# See docs/install.md for when to use it. Metrics then move from port 8080 to 9480 and up, or to a
# process's own metricsPort.
hostNetwork: false
# And it is added to one of these. The nodeSelector always has kubernetes.io/os: linux.
nodeSelector: {}
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
