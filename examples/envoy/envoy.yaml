# Envoy on port 10000 in front of a service on port 8000. Each x-session-id gets the policy ai-chat.
#
#   weir
#   envoy -c examples/envoy/envoy.yaml
static_resources:
  listeners:
    - address: { socket_address: { address: 127.0.0.1, port_value: 10000 } }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                route_config:
                  virtual_hosts:
                    - name: chat
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          route: { cluster: service }
                      rate_limits:
                        - actions:
                            - generic_key: { descriptor_key: policy, descriptor_value: ai-chat }
                            # Without skip_if_absent, Envoy would not ask at all about a request
                            # that lacks the header. With it, Weir is asked, and refuses.
                            - request_headers:
                                header_name: x-session-id
                                descriptor_key: key
                                skip_if_absent: true
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: gateway
                      # Envoy's defaults are 20 ms, and to let traffic through on any failure.
                      # This is longer than Weir's --store-timeout, so on_store_error can answer.
                      timeout: 1s
                      failure_mode_deny: true
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: { cluster_name: weir }
                          # For a Weir with --token-file:
                          # initial_metadata: [{ key: authorization, value: Bearer TOKEN }]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: service
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8000 } } }
    - name: weir
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 50051 } } }
