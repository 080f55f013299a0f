# RabbitMQ, a monitor, and two nodes of which one mirrors a folder of the other. See ../docs/install.md.
x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  image: towpath
  restart: unless-stopped
  depends_on: [rabbitmq]
  environment:
    BROKER_URL: amqp://towpath:${BROKER_PASSWORD:?choose a password of letters and digits}@rabbitmq:5672/%2f

services:
  rabbitmq:
    image: rabbitmq:4
    # Its data is kept under its host name.
    hostname: rabbitmq
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: towpath
      RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD}
    volumes: [rabbitmq:/var/lib/rabbitmq]

  monitor:
    <<: *node
    ports: ["127.0.0.1:7470:7470"]
    volumes: [monitor:/data, ./compose/monitor.toml:/data/towpath.toml:ro]

  centre:
    <<: *node
    entrypoint: [sh, -c, mkdir -p products && exec towpath run --supervise]
    volumes: [centre:/data, ./compose/centre.toml:/data/towpath.toml:ro]

  harbour:
    <<: *node
    volumes: [harbour:/data, ./compose/harbour.toml:/data/towpath.toml:ro]

volumes:
  rabbitmq:
  monitor:
  centre:
  harbour:
