# For the Compose stack, where the name `worker` resolves to every replica.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: ufaformer
    dns_sd_configs: [{names: [worker], type: A, port: 9464}]
