# docker compose -f docker/compose.yaml up cpu    (or: cuda)
# The token is made at the first start: docker compose -f docker/compose.yaml exec cpu cat /data/token
name: quantd

x-server: &server
  ports: ["127.0.0.1:8080:8080"]
  volumes: [data:/data]
  tmpfs: [/tmp]
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

services:
  cpu:
    <<: *server
    profiles: [cpu]
    image: quantd
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
  cuda:
    <<: *server
    profiles: [cuda]
    image: quantd:cuda
    build: {context: .., dockerfile: docker/Dockerfile, target: cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

volumes:
  data:
