# A cluster on one host. docs/cluster.md has the steps; `make .env` generates the secrets.
name: relcascade

x-store: &store
  AWS_ACCESS_KEY_ID: ${STORE_KEY:?run make .env}
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?run make .env}
  AWS_ENDPOINT_URL: http://store:8333
  AWS_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

# Training downloads base models, and gated ones such as Llama need a token.
x-hub: &hub
  HF_HOME: /state/huggingface
  HF_TOKEN: ${HF_TOKEN:-}

# The service `prepare` builds this image for all the others.
x-relcascade: &relcascade
  image: relcascade
  pull_policy: never
  volumes: ["${PROJECT:-./project}:/project", "state:/state"]
  restart: unless-stopped

x-airflow: &airflow
  <<: *relcascade
  depends_on:
    prepare: { condition: service_completed_successfully }
  environment:
    <<: [*store, *hub]
    RELCASCADE_CONFIG: /project/relcascade.toml
    RELCASCADE_CATALOG_USER: airflow
    RELCASCADE_CATALOG_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    AIRFLOW_HOME: /state/airflow
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_API_SECRET:?run make .env}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run make .env}
    AIRFLOW__CORE__DAGS_FOLDER: /opt/relcascade/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run make .env}
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__PLUGINS_FOLDER: /opt/relcascade/plugins
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${POSTGRES_PASSWORD:?run make .env}@postgres:5432/airflow

x-worker: &worker
  <<: *relcascade
  command: spark-class org.apache.spark.deploy.worker.Worker --webui-port 8081 spark://spark-master:7077
  depends_on:
    spark-master: { condition: service_healthy }
  healthcheck: { test: "curl --fail --silent http://localhost:8081/json/", interval: 10s, retries: 12 }

x-worker-environment: &worker-environment
  <<: [*store, *hub]
  RELCASCADE_CACHE: /state/weights
  SPARK_WORKER_DIR: /state/spark
  SPARK_DAEMON_JAVA_OPTS: -Dspark.worker.cleanup.enabled=true

services:
  postgres:
    image: postgres:15
    environment: { POSTGRES_USER: airflow, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?run make .env}" }
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: { test: "pg_isready --host 127.0.0.1 --username airflow", interval: 5s, retries: 24 }
    restart: unless-stopped

  store:
    image: chrislusf/seaweedfs:4.18
    command: server -s3 -dir=/data -s3.port.iceberg=0 -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *store
    volumes: ["store:/data"]
    healthcheck: { test: "wget --quiet --spider http://127.0.0.1:8333/healthz", interval: 5s, retries: 24 }
    restart: unless-stopped

  prepare:
    <<: *airflow
    build: { context: ., dockerfile: deploy/Dockerfile, args: { USER_ID: "${USER_ID:-1000}" } }
    command: sh -c "python /opt/relcascade/deploy/prepare.py && airflow db migrate"
    depends_on:
      postgres: { condition: service_healthy }
      store: { condition: service_healthy }
    restart: "no"

  api-server:
    <<: *airflow
    command: airflow api-server --port 8080
    ports: ["127.0.0.1:8080:8080"]
    healthcheck: { test: "curl --fail --silent http://localhost:8080/api/v2/version", interval: 10s, retries: 12 }

  dag-processor:
    <<: *airflow
    command: airflow dag-processor
    healthcheck: { test: "airflow jobs check --job-type DagProcessorJob --local", interval: 60s, retries: 5 }

  scheduler:
    <<: *airflow
    command: airflow scheduler --skip-serve-logs
    healthcheck: { test: "airflow jobs check --job-type SchedulerJob --local", interval: 60s, retries: 5 }

  spark-master:
    <<: *relcascade
    command: spark-class org.apache.spark.deploy.master.Master --host spark-master --port 7077 --webui-port 8082
    environment: { SPARK_DAEMON_JAVA_OPTS: -Dspark.master.rest.enabled=false -Dspark.ui.killEnabled=false }
    ports: ["127.0.0.1:8082:8082"]
    healthcheck: { test: "curl --fail --silent http://localhost:8082/json/", interval: 10s, retries: 12 }

  spark-worker:
    <<: *worker
    environment: *worker-environment

  spark-worker-gpu:
    <<: *worker
    profiles: [gpu]
    shm_size: 2g  # When several GPUs train one model, NCCL may pass the gradients through shared memory.
    environment:
      <<: *worker-environment
      SPARK_WORKER_OPTS: >-
        -Dspark.worker.resource.gpu.amount=${GPUS:-1}
        -Dspark.worker.resource.gpu.discoveryScript=/opt/relcascade/deploy/gpus.sh
    deploy:
      resources: { reservations: { devices: [{ driver: nvidia, count: "${GPUS:-1}", capabilities: [gpu] }] } }

volumes: { postgres: {}, state: {}, store: {} }
