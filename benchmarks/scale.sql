-- Grows the database by datasets numbered %(first)s to %(last)s, a thousand to a tenant.
-- One in ten is a sealed native, so that findings and exposed pairs grow too.

CREATE TEMP TABLE new_tenants AS
SELECT n, gen_random_uuid() AS id, gen_random_uuid() AS project, gen_random_uuid() AS catalog,
       gen_random_uuid() AS schema
FROM generate_series(%(first)s / 1000, %(last)s / 1000) n;

INSERT INTO workspaces (id, slug, name) SELECT id, 'tenant-' || n, 'Tenant ' || n FROM new_tenants;
INSERT INTO projects (id, workspace_id, name) SELECT project, id, 'main' FROM new_tenants;
INSERT INTO catalogs (id, workspace_id, name, is_default)
SELECT catalog, id, 'main', true FROM new_tenants;
INSERT INTO schemas (id, catalog_id, name, is_default)
SELECT schema, catalog, 'default', true FROM new_tenants;

CREATE TEMP TABLE new_datasets AS
SELECT n, gen_random_uuid() AS id, gen_random_uuid() AS write, 'table_' || left(md5(n::text), 12) AS name
FROM generate_series(%(first)s, %(last)s) n;

INSERT INTO datasets (id, project_id, schema_id, name, schema, row_count)
SELECT d.id, t.project, t.schema, d.name, (SELECT schema FROM datasets WHERE name = 'waypoints'), 0
FROM new_datasets d JOIN new_tenants t ON t.n = d.n / 1000;

INSERT INTO dataset_transactions (id, dataset_id, status, committed_at, metadata)
SELECT write, id, 'committed', now(),
       CASE WHEN mod(n, 10) = 0 THEN '{"sink": "iceberg_native"}' ELSE '{}' END::jsonb
FROM new_datasets;

INSERT INTO iceberg_sync_log (dataset_id, transaction_id, status, has_identity, finished_at)
SELECT id, write, 'succeeded', true, now() FROM new_datasets WHERE mod(n, 10) = 0;

INSERT INTO governance_inheriteddataset (dataset_id) SELECT id FROM new_datasets;

INSERT INTO governance_auditrecord (id, actor_id, action, subject_type, subject_id, subject, detail)
SELECT gen_random_uuid(), (SELECT id FROM governance_principal WHERE name = 'owner'),
       'born', 'dataset', id, name, '{}'
FROM new_datasets;

DROP TABLE new_tenants, new_datasets;
