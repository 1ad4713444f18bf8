-- An estate as another application might have made it. Little is named as Carbon names it.

CREATE SCHEMA app;
SET search_path = app;

CREATE TYPE txn_state AS ENUM ('pending', 'done', 'rolled_back');

CREATE TABLE tenants (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    display_name varchar(80) NOT NULL,
    plan text NOT NULL DEFAULT 'free'
);
CREATE TABLE projects (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    tenant_id uuid NOT NULL REFERENCES tenants,
    name text NOT NULL,
    inserted_at timestamp NOT NULL DEFAULT now()
);
CREATE TABLE project_files (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    project_id uuid NOT NULL REFERENCES projects,
    name text NOT NULL,
    metadata json
);
CREATE TABLE catalogs (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    tenant_id uuid NOT NULL REFERENCES tenants,
    name text NOT NULL
);
CREATE TABLE schemas (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    catalog_id uuid NOT NULL REFERENCES catalogs,
    name text NOT NULL,
    is_home boolean NOT NULL DEFAULT false
);
CREATE TABLE data_sets (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    project_id uuid NOT NULL REFERENCES projects,
    file_id uuid REFERENCES project_files,
    schema_id uuid NOT NULL REFERENCES schemas,
    title varchar(40) NOT NULL,
    columns jsonb,
    meta jsonb NOT NULL DEFAULT '{}',
    "rowCount" integer,
    size_bytes bigint NOT NULL DEFAULT 0,
    backend text NOT NULL DEFAULT 'pg'
        CONSTRAINT backend_is_known CHECK (backend IN ('pg', 's3', 'supabase')),
    deleted_at timestamptz,
    created_by text NOT NULL,
    colour text NOT NULL DEFAULT 'grey',
    renames integer NOT NULL DEFAULT 0
);
CREATE TABLE dataset_txns (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    dataset_id uuid NOT NULL REFERENCES data_sets,
    state txn_state NOT NULL,
    committed_at timestamptz,
    meta jsonb
);
CREATE TABLE dataset_rows (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    dataset_id uuid NOT NULL REFERENCES data_sets,
    txn_id uuid,
    seq bigserial,
    row_data jsonb NOT NULL,
    note text
);
CREATE TABLE iceberg_sync_log (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    dataset_id uuid NOT NULL REFERENCES data_sets,
    txn_id uuid NOT NULL REFERENCES dataset_txns,
    status text NOT NULL CHECK (status IN ('running', 'ok', 'error')),
    has_row_identity boolean,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE lakehouse_read_flags (port text, dataset_id uuid, mode text NOT NULL);
CREATE TABLE tenant_warehouses (
    tenant_id uuid PRIMARY KEY REFERENCES tenants,
    warehouse_id text NOT NULL,
    name text NOT NULL,
    key_prefix text NOT NULL,
    dedicated_storage boolean NOT NULL DEFAULT false
);

-- Its names are unqualified, and it reads columns that Carbon's views of those names lack.
CREATE FUNCTION fill_schema() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    SELECT coalesce(NEW.schema_id, s.id) INTO NEW.schema_id
    FROM projects p JOIN catalogs c USING (tenant_id) JOIN schemas s ON s.catalog_id = c.id
    WHERE p.id = NEW.project_id AND s.is_home;
    RETURN NEW;
END $$;
CREATE TRIGGER fill_schema BEFORE INSERT ON data_sets FOR EACH ROW EXECUTE FUNCTION fill_schema();

CREATE FUNCTION count_rename() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.renames := OLD.renames + 1;
    RETURN NEW;
END $$;
CREATE TRIGGER count_rename BEFORE UPDATE OF title ON data_sets
    FOR EACH ROW EXECUTE FUNCTION count_rename();

INSERT INTO tenants (id, display_name) VALUES ('acacacac-0000-4000-8000-000000000001', 'Acme Air');
INSERT INTO projects (tenant_id, name) SELECT id, 'Ops' FROM tenants;
INSERT INTO catalogs (tenant_id, name) SELECT id, 'main' FROM tenants;
INSERT INTO schemas (catalog_id, name, is_home) SELECT id, 'base', true FROM catalogs;
INSERT INTO lakehouse_read_flags VALUES ('browse', NULL, 'iceberg'), ('map', NULL, 'disabled');
