# An OpenTelemetry Collector that sends whole calls to `spanreel collect`, and the same spans without their
# payloads to your backend. Applications need SPANREEL_PAYLOADS=export.
#
#   otelcol --config otel-config/collect.yaml --config otel-config/collector-backend.yaml
processors:
  attributes/no_payloads:
    actions:
      - action: delete
        pattern: ^gen_ai\.(input\.messages|output\.messages|system_instructions|tool\.definitions|tool\.call\.(arguments|result))$
      - action: delete
        pattern: ^spanreel\.(input|decision|answer|tool\.outcome|source\.content|volatile\.aliases|(request|response)\.(headers|reason|body|encoding|text|chunk_\w+))$

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_OTLP_ENDPOINT}

service:
  pipelines:
    traces/backend:
      receivers: [otlp]
      processors: [memory_limiter, attributes/no_payloads, batch]
      exporters: [otlp_http/backend]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http/backend]
