# Chapter 09's model on Kubernetes. It needs the KubeRay operator, and the Dockerfile's image.
# The tests deploy serveConfigV2 on a real Ray cluster. The rest has never run on Kubernetes.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: sentiment
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options:
      host: 0.0.0.0  # the pod's address, which the Service forwards to
      port: 8000
    applications:
      - name: sentiment
        route_prefix: /
        import_path: sentiment:app
        deployments:
          - name: Sentiment
            max_ongoing_requests: 16
            max_queued_requests: 200
            graceful_shutdown_timeout_s: 30
            ray_actor_options:
              num_cpus: 1
              memory: 1000000000
            autoscaling_config:
              min_replicas: 2
              initial_replicas: 2
              max_replicas: 10
              target_ongoing_requests: 10
              look_back_period_s: 30
              upscale_delay_s: 30
              downscale_delay_s: 300
              upscaling_factor: 1.5
              downscaling_factor: 0.5
  rayClusterConfig:
    rayVersion: "2.60.1"
    enableInTreeAutoscaling: true  # Serve adds replicas, and this adds the pods that they need.
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: ray-head
              image: servinglab-sentiment:1
              resources:
                limits: {cpu: "2", memory: 4Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 6
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: 60
            containers:
              - name: ray-worker
                image: servinglab-sentiment:1
                resources:
                  limits: {cpu: "2", memory: 4Gi}
