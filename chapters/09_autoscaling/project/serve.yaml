proxy_location: HeadOnly
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: sentiment
    route_prefix: /
    import_path: sentiment:app
    deployments:
      - name: Sentiment
        max_ongoing_requests: 8
        autoscaling_config:
          min_replicas: 1
          max_replicas: 5
          target_ongoing_requests: 4
          upscaling_factor: 1.0
          downscaling_factor: 0.5
          upscale_delay_s: 30
          downscale_delay_s: 600
