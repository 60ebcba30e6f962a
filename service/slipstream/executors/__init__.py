"""The executors, which run jobs on the server's host, on Celery workers or in Kubernetes Pods."""
