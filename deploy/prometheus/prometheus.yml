global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yaml]

# The rules and the dashboard rely on these job names. DNS gives one target for each replica.
scrape_configs:
  - job_name: sensecert-reasoning
    dns_sd_configs: [{names: [reasoning], type: A, port: 9464}]
  - job_name: sensecert-sensor
    dns_sd_configs: [{names: [sensor], type: A, port: 9464}]
