apiVersion: v2
name: berth
description: VPC addresses for Kubernetes pods on Windows EC2 nodes
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.30.0-0"
keywords: [aws, ec2, ipam, vpc, windows]
