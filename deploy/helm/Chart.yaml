apiVersion: v2
name: ufaformer
description: Workers that detect and ground manipulated faces and words in a Kafka topic of posts
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
