global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: slotwise
    authorization:
      credentials_file: /run/secrets/api-key
    static_configs:
      - targets: [replica-1:9931, replica-2:9931]

  - job_name: gateway
    static_configs:
      - targets: [gateway:29000]
