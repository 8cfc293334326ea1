BEGIN TRANSACTION;
CREATE TABLE cron_locks (name BLOB NOT NULL PRIMARY KEY, token BIGINT, node_id BIGINT, holder TEXT,
            expires_at BIGINT NOT NULL DEFAULT 0, fence BIGINT NOT NULL DEFAULT 0, wake_at BIGINT, starts TEXT);
INSERT INTO "cron_locks" VALUES(X'726561706572',NULL,NULL,NULL,1798191587219,1798191587186000,NULL,NULL);
INSERT INTO "cron_locks" VALUES(X'6C6F636B3A6F726465723A31',NULL,NULL,NULL,1798191587280,1798191587244000,NULL,NULL);
CREATE TABLE cron_nodes (id BIGINT NOT NULL PRIMARY KEY, name TEXT NOT NULL, host TEXT NOT NULL, version TEXT NOT NULL,
            concurrency BIGINT NOT NULL, phase TEXT NOT NULL, started_at BIGINT NOT NULL,
            alive_until BIGINT NOT NULL, presence TEXT, revision BIGINT NOT NULL, manifest TEXT NOT NULL);
CREATE TABLE cronce_meta (name VARCHAR(64) PRIMARY KEY, number BIGINT NOT NULL);
INSERT INTO "cronce_meta" VALUES('fence_floor',0);
INSERT INTO "cronce_meta" VALUES('schedule_edits',0);
INSERT INTO "cronce_meta" VALUES('store_id',2859772385239147296);
INSERT INTO "cronce_meta" VALUES('version',1);
CREATE TABLE job_attempts (job_id BIGINT NOT NULL, attempt BIGINT NOT NULL, node TEXT, started_at BIGINT, finished_at BIGINT,
            outcome TEXT, exit_code BIGINT, http_status BIGINT, error TEXT, output BLOB,
            output_bytes BIGINT NOT NULL, PRIMARY KEY (job_id, attempt));
INSERT INTO "job_attempts" VALUES(1,1,'web-1',1798191587262,1798191587268,'failed',1,NULL,'exit code 1',X'7B226E223A317D',7);
CREATE TABLE job_schedules (name BLOB NOT NULL PRIMARY KEY, definition TEXT NOT NULL, loaded_at BIGINT NOT NULL,
            handled_until BIGINT NOT NULL, skip_job_id BIGINT, skip_detail TEXT);
INSERT INTO "job_schedules" VALUES(X'796561726C79','@yearly in UTC',1798191587102,1798191587102,NULL,NULL);
CREATE TABLE job_types (name BLOB NOT NULL PRIMARY KEY, policy TEXT, paused BIGINT NOT NULL DEFAULT 0,
            paused_at BIGINT, resumed_at BIGINT, quiet_since BIGINT, alerted_for BIGINT);
INSERT INTO "job_types" VALUES(X'6D61696C','{"retry":{"max_attempts":3,"backoff":{"secs":60,"nanos":0},"backoff_max":{"secs":3600,"nanos":0},"no_retry_on":[]},"max_running":null,"rate_limit":null,"one_at_a_time":false,"on_success":[],"on_failure":[],"expect_success_within":null}',0,NULL,NULL,NULL,NULL);
INSERT INTO "job_types" VALUES(X'6F72646572','{"retry":{"max_attempts":1,"backoff":{"secs":60,"nanos":0},"backoff_max":{"secs":3600,"nanos":0},"no_retry_on":[]},"max_running":null,"rate_limit":null,"one_at_a_time":false,"on_success":[],"on_failure":[],"expect_success_within":null}',1,1798191587440,NULL,NULL,NULL);
INSERT INTO "job_types" VALUES(X'796561726C79','{"retry":{"max_attempts":3,"backoff":{"secs":60,"nanos":0},"backoff_max":{"secs":3600,"nanos":0},"no_retry_on":[]},"max_running":null,"rate_limit":null,"one_at_a_time":true,"on_success":[],"on_failure":[],"expect_success_within":null}',0,NULL,NULL,NULL,NULL);
CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, type TEXT NOT NULL, payload TEXT, run_at BIGINT, priority BIGINT, idempotency_key TEXT,
            status BIGINT NOT NULL DEFAULT 0, attempts BIGINT NOT NULL DEFAULT 0, locked_until BIGINT,
            stage BIGINT NOT NULL DEFAULT 0, place BIGINT NOT NULL DEFAULT 0,
            created_at BIGINT, ready_at BIGINT, finished_at BIGINT, reason TEXT, detail TEXT,
            attempts_forgiven BIGINT NOT NULL DEFAULT 0, cancel_requested BIGINT NOT NULL DEFAULT 0,
            tick BIGINT, ticks BIGINT, start_by BIGINT, host TEXT,
            idempotency_slot BLOB, unique_key BLOB, unique_slot BLOB, unique_expires_at BIGINT,
            unique_until_started BIGINT NOT NULL DEFAULT 0, lock_key BLOB, limit_key BLOB, line BLOB, gate BLOB,
            token BIGINT, fence BIGINT NOT NULL DEFAULT 0, node_id BIGINT, node TEXT, started_at BIGINT,
            exit_code BIGINT, http_status BIGINT, output BLOB, output_bytes BIGINT NOT NULL DEFAULT 0,
            CHECK (status = CASE WHEN stage < 5 THEN 0 ELSE stage - 4 END AND (status = 1) = (token IS NOT NULL)), CONSTRAINT run_at_and_priority_are_numbers CHECK (
                    typeof(run_at) IN ('null', 'integer', 'real') AND typeof(priority) IN ('null', 'integer', 'real')));
INSERT INTO "jobs" VALUES(1,'order','{"n":1}',1798191586,0,'8f2418dc-433f-4102-b272-716e259078fd',3,1,NULL,7,1798191587268,1798191586741,1798191586741,1798191587268,NULL,'exit code 1, after 1 attempt',0,0,NULL,NULL,NULL,NULL,NULL,X'6F726465722F31',NULL,NULL,0,X'6C6F636B3A6F726465723A31',NULL,NULL,NULL,NULL,1798191587244000,NULL,'web-1',1798191587262,NULL,NULL,NULL,0);
INSERT INTO "jobs" VALUES(2,'mail','null',1798191586,0,'first',2,1,NULL,6,1798191587278,1798191586882,1798191586882,1798191587278,NULL,NULL,0,0,NULL,NULL,NULL,NULL,X'6D61696C2F6669727374',NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,1,NULL,'web-1',1798191587231,0,NULL,NULL,0);
INSERT INTO "jobs" VALUES(3,'order','{"n":3}',1798191587,0,'1bb8a7af-02c1-4022-801c-2009ba0716f1',0,0,NULL,3,1798191587477,1798191587477,1798191587477,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,X'6F726465722F33',X'6F726465722F33',NULL,0,X'6C6F636B3A6F726465723A33',NULL,X'6C6F636B3A6F726465723A33',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "jobs" VALUES(4,'mail','4',NULL,NULL,NULL,0,0,NULL,0,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0);
CREATE INDEX jobs_by_stage ON jobs (stage, type, place, id);
CREATE UNIQUE INDEX jobs_by_unique ON jobs (unique_slot) WHERE unique_slot IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_idempotency ON jobs (idempotency_slot) WHERE idempotency_slot IS NOT NULL;
CREATE INDEX jobs_by_line ON jobs (line, ready_at, id) WHERE line IS NOT NULL;
CREATE INDEX jobs_by_gate ON jobs (gate, place, id) WHERE gate IS NOT NULL;
CREATE INDEX jobs_by_start ON jobs (start_by) WHERE start_by IS NOT NULL;
CREATE INDEX cron_locks_by_token ON cron_locks (token) WHERE token IS NOT NULL;
CREATE INDEX cron_locks_by_wake ON cron_locks (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX job_types_by_paused ON job_types (paused);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',4);
COMMIT;
