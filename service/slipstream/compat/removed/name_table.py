"""The table of removed names.

Each row has an old module under `airflow`, the current module, and the names.

The current module is under `airflow.providers`, or in this package if it starts with a dot. `Old=New` is a
class that was renamed.
"""

Rows = tuple[tuple[str, str, str], ...]

_CHECKS = "SQLCheckOperator SQLIntervalCheckOperator SQLThresholdCheckOperator SQLValueCheckOperator"
_OLD_CHECKS = " ".join(f"{name.removeprefix('SQL')}={name}" for name in _CHECKS.split())
_PRESTO_CHECKS = " ".join(
    f"Presto{kind}CheckOperator=SQL{kind}CheckOperator" for kind in ("", "Interval", "Value")
)
_BIGQUERY = (
    "BigQueryCreateEmptyTableOperator BigQueryCreateExternalTableOperator BigQueryExecuteQueryOperator"
)

REMOVED_MODULES: Rows = (
    # Packages
    ("contrib", "", ""),
    ("contrib.hooks", "", ""),
    ("contrib.kubernetes", "", ""),
    ("contrib.operators", "", ""),
    ("contrib.sensors", "", ""),
    ("kubernetes", "", ""),
    ("providers.jdbc.operators", "", ""),
    ("providers.microsoft.mssql.operators", "", ""),
    ("providers.mysql.operators", "", ""),
    ("providers.postgres.operators", "", ""),
    ("providers.sqlite.operators", "", ""),
    ("providers.trino.operators", "", ""),
    # SQL
    ("hooks.dbapi", "common.sql.hooks.sql", "DbApiHook"),
    ("hooks.dbapi_hook", "common.sql.hooks.sql", "DbApiHook"),
    ("hooks.jdbc_hook", "jdbc.hooks.jdbc", "JdbcHook"),
    ("hooks.mssql_hook", "microsoft.mssql.hooks.mssql", "MsSqlHook"),
    ("hooks.mysql_hook", "mysql.hooks.mysql", "MySqlHook"),
    ("hooks.oracle_hook", "oracle.hooks.oracle", "OracleHook"),
    ("hooks.postgres_hook", "postgres.hooks.postgres", "PostgresHook"),
    ("hooks.presto_hook", "presto.hooks.presto", "PrestoHook"),
    ("hooks.sqlite_hook", "sqlite.hooks.sqlite", "SqliteHook"),
    ("operators.check_operator", "common.sql.operators.sql", _CHECKS),
    ("operators.check_operator", "common.sql.operators.sql", _OLD_CHECKS),
    ("operators.generic_transfer", "common.sql.operators.generic_transfer", "GenericTransfer"),
    ("operators.presto_check_operator", "common.sql.operators.sql", _PRESTO_CHECKS),
    ("operators.sql", "common.sql.operators.sql", _CHECKS),
    ("operators.sql", "common.sql.operators.sql", "SQLColumnCheckOperator SQLTableCheckOperator"),
    ("operators.sql", "common.sql.operators.sql", "BaseSQLOperator BranchSQLOperator"),
    (
        "operators.sql_branch_operator",
        "common.sql.operators.sql",
        "BranchSQLOperator BranchSqlOperator=BranchSQLOperator",
    ),
    ("operators.jdbc_operator", "jdbc.operators.jdbc", "JdbcOperator"),
    ("operators.mssql_operator", "microsoft.mssql.operators.mssql", "MsSqlOperator"),
    ("operators.mysql_operator", "mysql.operators.mysql", "MySqlOperator"),
    ("operators.oracle_operator", "oracle.operators.oracle", "OracleOperator"),
    ("operators.postgres_operator", "postgres.operators.postgres", "PostgresOperator"),
    ("operators.sqlite_operator", "sqlite.operators.sqlite", "SqliteOperator"),
    (
        "operators.presto_to_mysql",
        "mysql.transfers.presto_to_mysql",
        "PrestoToMySqlOperator PrestoToMySqlTransfer=PrestoToMySqlOperator",
    ),
    ("sensors.sql", "common.sql.sensors.sql", "SqlSensor"),
    ("sensors.sql_sensor", "common.sql.sensors.sql", "SqlSensor"),
    ("providers.jdbc.operators.jdbc", ".sql", "JdbcOperator"),
    ("providers.microsoft.mssql.operators.mssql", ".sql", "MsSqlOperator"),
    ("providers.mysql.operators.mysql", ".sql", "MySqlOperator"),
    ("providers.postgres.operators.postgres", ".sql", "PostgresOperator"),
    ("providers.sqlite.operators.sqlite", ".sql", "SqliteOperator"),
    ("providers.trino.operators.trino", ".sql", "TrinoOperator"),
    # Snowflake
    ("contrib.hooks.snowflake_hook", "snowflake.hooks.snowflake", "SnowflakeHook"),
    ("contrib.operators.snowflake_operator", "snowflake.operators.snowflake", "SnowflakeOperator"),
    ("providers.snowflake.transfers.s3_to_snowflake", ".snowflake", "S3ToSnowflakeOperator"),
    # HTTP, Slack, SSH and FTP
    ("hooks.http_hook", "http.hooks.http", "HttpHook"),
    ("operators.http_operator", "http.operators.http", "SimpleHttpOperator"),
    ("sensors.http_sensor", "http.sensors.http", "HttpSensor"),
    ("hooks.slack_hook", "slack.hooks.slack", "SlackHook"),
    ("operators.slack_operator", "slack.operators.slack", "SlackAPIOperator SlackAPIPostOperator"),
    ("contrib.hooks.slack_webhook_hook", "slack.hooks.slack_webhook", "SlackWebhookHook"),
    ("contrib.operators.slack_webhook_operator", ".slack", "SlackWebhookOperator"),
    (
        "providers.slack.notifications.slack_notifier",
        "slack.notifications.slack",
        "SlackNotifier send_slack_notification",
    ),
    ("contrib.hooks.ftp_hook", "ftp.hooks.ftp", "FTPHook FTPSHook"),
    ("contrib.hooks.sftp_hook", "sftp.hooks.sftp", "SFTPHook"),
    ("contrib.hooks.ssh_hook", "ssh.hooks.ssh", "SSHHook"),
    ("contrib.operators.sftp_operator", "sftp.operators.sftp", "SFTPOperation SFTPOperator"),
    ("contrib.operators.ssh_operator", "ssh.operators.ssh", "SSHOperator"),
    ("contrib.sensors.ftp_sensor", "ftp.sensors.ftp", "FTPSensor FTPSSensor"),
    ("contrib.sensors.sftp_sensor", "sftp.sensors.sftp", "SFTPSensor"),
    # Amazon
    ("hooks.S3_hook", "amazon.aws.hooks.s3", "S3Hook provide_bucket_name"),
    (
        "operators.redshift_to_s3_operator",
        "amazon.aws.transfers.redshift_to_s3",
        "RedshiftToS3Operator RedshiftToS3Transfer=RedshiftToS3Operator",
    ),
    ("operators.s3_file_transform_operator", "amazon.aws.operators.s3", "S3FileTransformOperator"),
    (
        "operators.s3_to_redshift_operator",
        "amazon.aws.transfers.s3_to_redshift",
        "S3ToRedshiftOperator S3ToRedshiftTransfer=S3ToRedshiftOperator",
    ),
    ("sensors.s3_key_sensor", "amazon.aws.sensors.s3", "S3KeySensor"),
    ("contrib.hooks.aws_hook", "amazon.aws.hooks.base_aws", "AwsBaseHook AwsHook=AwsBaseHook"),
    ("contrib.hooks.aws_athena_hook", "amazon.aws.hooks.athena", "AWSAthenaHook=AthenaHook"),
    ("contrib.hooks.aws_dynamodb_hook", "amazon.aws.hooks.dynamodb", "AwsDynamoDBHook=DynamoDBHook"),
    ("contrib.hooks.aws_lambda_hook", "amazon.aws.hooks.lambda_function", "AwsLambdaHook=LambdaHook"),
    ("contrib.hooks.aws_sns_hook", "amazon.aws.hooks.sns", "AwsSnsHook=SnsHook"),
    ("contrib.hooks.aws_sqs_hook", "amazon.aws.hooks.sqs", "SQSHook=SqsHook"),
    ("contrib.hooks.emr_hook", "amazon.aws.hooks.emr", "EmrHook"),
    ("contrib.hooks.redshift_hook", "amazon.aws.hooks.redshift_cluster", "RedshiftHook"),
    ("contrib.operators.awsbatch_operator", "amazon.aws.operators.batch", "AWSBatchOperator=BatchOperator"),
    ("contrib.operators.ecs_operator", "amazon.aws.operators.ecs", "EcsOperator=EcsRunTaskOperator"),
    ("contrib.operators.sns_publish_operator", "amazon.aws.operators.sns", "SnsPublishOperator"),
    ("contrib.sensors.aws_athena_sensor", "amazon.aws.sensors.athena", "AthenaSensor"),
    ("contrib.sensors.aws_sqs_sensor", "amazon.aws.sensors.sqs", "SQSSensor=SqsSensor"),
    ("contrib.operators.aws_athena_operator", "amazon.aws.operators.athena", "AWSAthenaOperator"),
    ("contrib.operators.emr_add_steps_operator", "amazon.aws.operators.emr", "EmrAddStepsOperator"),
    (
        "contrib.operators.emr_create_job_flow_operator",
        "amazon.aws.operators.emr",
        "EmrCreateJobFlowOperator",
    ),
    (
        "contrib.operators.emr_terminate_job_flow_operator",
        "amazon.aws.operators.emr",
        "EmrTerminateJobFlowOperator",
    ),
    ("contrib.operators.s3_copy_object_operator", "amazon.aws.operators.s3", "S3CopyObjectOperator"),
    ("contrib.operators.s3_delete_objects_operator", "amazon.aws.operators.s3", "S3DeleteObjectsOperator"),
    ("contrib.operators.s3_list_operator", "amazon.aws.operators.s3", "S3ListOperator"),
    ("contrib.sensors.emr_job_flow_sensor", "amazon.aws.sensors.emr", "EmrJobFlowSensor"),
    ("contrib.sensors.emr_step_sensor", "amazon.aws.sensors.emr", "EmrStepSensor"),
    ("providers.amazon.aws.hooks.redshift", "amazon.aws.hooks.redshift_sql", "RedshiftSQLHook"),
    ("providers.amazon.aws.operators.emr_add_steps", "amazon.aws.operators.emr", "EmrAddStepsOperator"),
    (
        "providers.amazon.aws.operators.emr_create_job_flow",
        "amazon.aws.operators.emr",
        "EmrCreateJobFlowOperator",
    ),
    (
        "providers.amazon.aws.operators.emr_terminate_job_flow",
        "amazon.aws.operators.emr",
        "EmrTerminateJobFlowOperator",
    ),
    ("providers.amazon.aws.operators.redshift", ".sql", "RedshiftSQLOperator"),
    ("providers.amazon.aws.operators.redshift_sql", ".sql", "RedshiftSQLOperator"),
    (
        "providers.amazon.aws.operators.s3_bucket",
        "amazon.aws.operators.s3",
        "S3CreateBucketOperator S3DeleteBucketOperator",
    ),
    ("providers.amazon.aws.operators.s3_copy_object", "amazon.aws.operators.s3", "S3CopyObjectOperator"),
    (
        "providers.amazon.aws.operators.s3_delete_objects",
        "amazon.aws.operators.s3",
        "S3DeleteObjectsOperator",
    ),
    (
        "providers.amazon.aws.operators.s3_file_transform",
        "amazon.aws.operators.s3",
        "S3FileTransformOperator",
    ),
    ("providers.amazon.aws.operators.s3_list", "amazon.aws.operators.s3", "S3ListOperator"),
    (
        "providers.amazon.aws.operators.sagemaker_endpoint",
        "amazon.aws.operators.sagemaker",
        "SageMakerEndpointOperator",
    ),
    (
        "providers.amazon.aws.operators.sagemaker_model",
        "amazon.aws.operators.sagemaker",
        "SageMakerModelOperator",
    ),
    (
        "providers.amazon.aws.operators.sagemaker_training",
        "amazon.aws.operators.sagemaker",
        "SageMakerTrainingOperator",
    ),
    (
        "providers.amazon.aws.operators.sagemaker_transform",
        "amazon.aws.operators.sagemaker",
        "SageMakerTransformOperator",
    ),
    ("providers.amazon.aws.sensors.emr_job_flow", "amazon.aws.sensors.emr", "EmrJobFlowSensor"),
    ("providers.amazon.aws.sensors.emr_step", "amazon.aws.sensors.emr", "EmrStepSensor"),
    ("providers.amazon.aws.sensors.s3_key", "amazon.aws.sensors.s3", "S3KeySensor"),
    # Google
    ("contrib.hooks.bigquery_hook", "google.cloud.hooks.bigquery", "BigQueryHook"),
    ("contrib.hooks.gcs_hook", "google.cloud.hooks.gcs", "GCSHook GoogleCloudStorageHook=GCSHook"),
    (
        "contrib.operators.bigquery_check_operator",
        "google.cloud.operators.bigquery",
        "BigQueryCheckOperator BigQueryIntervalCheckOperator BigQueryValueCheckOperator",
    ),
    (
        "contrib.operators.bigquery_operator",
        "google.cloud.operators.bigquery",
        "BigQueryCreateEmptyDatasetOperator BigQueryDeleteDatasetOperator",
    ),
    ("contrib.operators.bigquery_operator", ".bigquery", _BIGQUERY),
    ("contrib.operators.bigquery_operator", ".bigquery", "BigQueryOperator=BigQueryExecuteQueryOperator"),
    (
        "contrib.operators.bigquery_to_gcs",
        "google.cloud.transfers.bigquery_to_gcs",
        "BigQueryToGCSOperator BigQueryToCloudStorageOperator=BigQueryToGCSOperator",
    ),
    (
        "contrib.operators.gcs_to_bq",
        "google.cloud.transfers.gcs_to_bigquery",
        "GCSToBigQueryOperator GoogleCloudStorageToBigQueryOperator=GCSToBigQueryOperator",
    ),
    (
        "contrib.operators.gcs_to_gcs",
        "google.cloud.transfers.gcs_to_gcs",
        "GCSToGCSOperator GoogleCloudStorageToGoogleCloudStorageOperator=GCSToGCSOperator",
    ),
    # Containers, Spark and notebooks
    ("hooks.docker_hook", "docker.hooks.docker", "DockerHook"),
    ("operators.docker_operator", "docker.operators.docker", "DockerOperator"),
    ("kubernetes.secret", "cncf.kubernetes.secret", "Secret"),
    ("contrib.kubernetes.secret", "cncf.kubernetes.secret", "Secret"),
    ("contrib.operators.kubernetes_pod_operator", ".kubernetes", "KubernetesPodOperator"),
    ("providers.cncf.kubernetes.operators.kubernetes_pod", ".kubernetes", "KubernetesPodOperator"),
    ("contrib.hooks.spark_submit_hook", "apache.spark.hooks.spark_submit", "SparkSubmitHook"),
    ("contrib.operators.spark_sql_operator", "apache.spark.operators.spark_sql", "SparkSqlOperator"),
    ("contrib.operators.spark_submit_operator", "apache.spark.operators.spark_submit", "SparkSubmitOperator"),
    ("operators.papermill_operator", "papermill.operators.papermill", "PapermillOperator"),
)

# These modules still exist, without the names.
REMOVED_NAMES: Rows = (
    (
        "providers.amazon.aws.operators.athena",
        "amazon.aws.operators.athena",
        "AWSAthenaOperator=AthenaOperator",
    ),
    ("providers.google.cloud.operators.bigquery", ".bigquery", _BIGQUERY),
    ("providers.http.operators.http", "http.operators.http", "SimpleHttpOperator=HttpOperator"),
    ("providers.oracle.operators.oracle", ".sql", "OracleOperator"),
    ("providers.snowflake.operators.snowflake", ".sql", "SnowflakeOperator"),
)
