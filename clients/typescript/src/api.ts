// Generated from Carbon's OpenAPI document by generate.mjs. Do not edit.

export interface paths {
    "/api/v1/objects": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** @description The gate: creates a table, view or volume, whole or not at all. */
        post: operations["objects_create"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/objects/{id}/aggregate": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** @description A row of measures for each group. */
        get: operations["objects_aggregate_retrieve"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/objects/{id}/route": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** @description Where a read would be served from, and why. */
        get: operations["objects_route_retrieve"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/objects/{id}/rows": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** @description A page of rows, and where they were served from. */
        get: operations["objects_rows_retrieve"];
        put?: never;
        /** @description Appends, upserts, deletes or replaces: all of the rows or none. */
        post: operations["objects_rows_create"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/objects/{id}/schema": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** @description The columns, and which of them identify a row. */
        get: operations["objects_schema_retrieve"];
        put?: never;
        /** @description Adds the columns that are new, and widens or relaxes those that are not. */
        post: operations["objects_schema_create"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/objects/{id}/snapshots": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** @description A native's snapshots, newest first. Read one with `snapshot=`. */
        get: operations["objects_snapshots_list"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/objects/{id}/stream": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** @description Every row, as a file. `Carbon-Served-From` and `Carbon-Warning` are headers. */
        get: operations["objects_stream_retrieve"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/observations": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** @description Reads that the application made by itself, as evidence for canaries. Safe to resend. */
        post: operations["observations_create"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/routing": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        /** @description Ports and read flags, with an ETag. A dataset's own facts must be read afresh. */
        get: operations["routing_retrieve"];
        put?: never;
        post?: never;
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
    "/api/v1/sql": {
        parameters: {
            query?: never;
            header?: never;
            path?: never;
            cookie?: never;
        };
        get?: never;
        put?: never;
        /** @description Runs a query, CREATE TABLE AS or CREATE VIEW. */
        post: operations["sql_create"];
        delete?: never;
        options?: never;
        head?: never;
        patch?: never;
        trace?: never;
    };
}
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        BirthInput: {
            /** @description A slug or an id. */
            workspace: string;
            name: string;
            /**
             * @description * `table` - table
             *     * `view` - view
             *     * `volume` - volume
             * @enum {string}
             */
            kind?: "table" | "view" | "volume";
            /**
             * @description For a table, iceberg (the default) or postgres.
             *
             *     * `postgres` - postgres
             *     * `iceberg` - iceberg
             *     * `s3` - s3
             *     * `supabase_storage` - supabase_storage
             * @enum {string|null}
             */
            storage_backend?: "postgres" | "iceberg" | "s3" | "supabase_storage" | null;
            /** @description A name or an id. Left out, it is the workspace's default. */
            catalog?: string | null;
            /** @description A name or an id. Left out, it is the workspace's default. */
            schema?: string | null;
            /** @description A name or an id. Left out, it is the workspace's default. */
            project?: string | null;
            /**
             * Format: uuid
             * @description The satellite's folder.
             */
            parent?: string | null;
            satellite?: boolean;
            columns?: components["schemas"]["ColumnInput"][] | null;
            identity?: string[] | null;
            view_definition?: string | null;
            /**
             * @description * `bronze` - bronze
             *     * `silver` - silver
             *     * `gold` - gold
             * @enum {string|null}
             */
            tier?: "bronze" | "silver" | "gold" | null;
            provenance?: components["schemas"]["ProvenanceInput"] | null;
            description?: string | null;
            /** @description Whom to ask about it, such as a team. It grants nothing. */
            owner?: string | null;
            /** @description All of its own tags. Taking off one that a policy is on needs a decision. */
            tags?: string[] | null;
            /** @description The application's own user. It grants nothing. */
            created_by?: string | null;
            /** @description The application's own JSON. */
            metadata?: {
                [key: string]: unknown;
            } | null;
            /** @description The same, for the satellite. */
            satellite_metadata?: {
                [key: string]: unknown;
            } | null;
            layout?: components["schemas"]["LayoutInput"] | null;
            retention?: components["schemas"]["RetentionInput"] | null;
        };
        ColumnInput: {
            name: string;
            /** @description An Iceberg type: "long", "decimal(9,2)", or an object. */
            type: unknown;
            required?: boolean;
            doc?: string | null;
            /** @description The same as `doc`. */
            description?: string | null;
            /** @description All of its own tags. Taking off one that a policy is on needs a decision. */
            tags?: string[] | null;
        };
        ProvenanceInput: {
            producer: string;
            sources?: string[];
        };
        LayoutInput: {
            /** Format: int64 */
            target_file_bytes?: number;
            row_group_bytes?: number;
        };
        RetentionInput: {
            snapshot_days?: number;
            snapshots_kept?: number;
        };
        BornObject: {
            /** Format: uuid */
            readonly id: string;
            workspace: string;
            catalog: string | null;
            schema: string | null;
            readonly name: string;
            /**
             * @description * `table` - Table
             *     * `view` - View
             *     * `volume` - Volume
             * @enum {string}
             */
            readonly kind: "table" | "view" | "volume";
            /**
             * Substrate
             * @description * `postgres` - postgres
             *     * `iceberg` - iceberg
             *     * `s3` - s3
             *     * `supabase_storage` - supabase_storage
             * @enum {string}
             */
            readonly storage_backend: "postgres" | "iceberg" | "s3" | "supabase_storage";
            /**
             * @description * `bronze` - Bronze
             *     * `silver` - Silver
             *     * `gold` - Gold
             * @enum {string|null}
             */
            readonly tier: "bronze" | "silver" | "gold" | null;
            /** Format: uuid */
            project_id: string;
            /** Format: uuid */
            file_id: string | null;
            location: string | null;
            readonly columns: components["schemas"]["ColumnInput"][] | null;
            readonly identity: string[];
            readonly view_definition: string | null;
            readonly provenance: components["schemas"]["Provenance"] | null;
            /** Rows */
            readonly row_count: number | null;
            /** Size */
            readonly size_bytes: number | null;
            /** Format: date-time */
            readonly created_at: string;
            readonly description: string | null;
            /** @description Whom to ask about it, such as a team. It grants nothing. */
            readonly owner: string | null;
            /** @description Its own, without its schema's. */
            readonly tags: string[];
            readonly created_by: string | null;
            /** @description Null for an object that was not born through the gate. */
            readonly metadata: {
                [key: string]: unknown;
            } | null;
            /** @description Null for an object that was not born through the gate. */
            readonly satellite_metadata: {
                [key: string]: unknown;
            } | null;
            /** @description Only if there is one. */
            warnings?: string[];
        };
        Provenance: {
            producer: string;
            sources: string[];
            upstream: string[];
        };
        Problem: {
            type: string;
            title: string;
            status: number;
            /** @description Stable; branch on this. */
            code: string;
            /** @description The cause, and the next step. */
            detail: string;
            fields: {
                [key: string]: string[];
            };
            /** @description Finds the request in Carbon's logs. */
            request_id: string;
        };
        Answer: {
            rows: {
                [key: string]: unknown;
            }[];
            served_from: string;
            warning: string | null;
        };
        Route: {
            /**
             * @description * `postgres` - postgres
             *     * `iceberg` - iceberg
             * @enum {string}
             */
            substrate: "postgres" | "iceberg";
            /**
             * @description * `flags` - flags
             *     * `column` - column
             * @enum {string}
             */
            authority: "flags" | "column";
            steps: components["schemas"]["Step"][];
            native: boolean;
            /** @description PostgreSQL is served if Iceberg fails. */
            falls_back: boolean;
            /** @description PostgreSQL is served, and compared. */
            shadowed: boolean;
            exposed: boolean;
            latent: boolean;
        };
        Step: {
            test: string;
            passed: boolean;
            says: string;
        };
        Page: {
            rows: {
                [key: string]: unknown;
            }[];
            served_from: string;
            warning: string | null;
            /** Format: uri */
            next: string | null;
        };
        RowsInput: {
            /** @description To delete, their keys alone. */
            rows?: unknown[];
            /** @description To delete, in place of rows. */
            filter?: string;
            /** @description To delete PostgreSQL rows that `stored-misfit` names, in place of rows. */
            positions?: number[];
        };
        Written: {
            /** Format: uuid */
            transaction_id: string;
            substrate: string;
            /** @description Null if an earlier try wrote them. */
            rows: number | null;
        };
        Shape: {
            columns: {
                [key: string]: unknown;
            }[];
            identity: string[];
        };
        ColumnsInput: {
            columns: {
                [key: string]: unknown;
            }[];
        };
        PaginatedSnapshotList: {
            /** @example 123 */
            count: number;
            /**
             * Format: uri
             * @example http://api.example.org/accounts/?page=4
             */
            next?: string | null;
            /**
             * Format: uri
             * @example http://api.example.org/accounts/?page=2
             */
            previous?: string | null;
            results: components["schemas"]["Snapshot"][];
        };
        Snapshot: {
            id: string;
            parent_id: string | null;
            /** Format: date-time */
            committed_at: string;
            operation: string | null;
            schema_id: number | null;
            current: boolean;
            /** @description False if rolled back, or on another branch. */
            ancestor: boolean;
            /** @description Branches and tags. */
            refs: string[];
            /** @description In the data files that it added. Rewriting a file counts its other rows on both sides. */
            added_rows: number | null;
            /** @description In the data files that it removed. Rewriting a file counts its other rows on both sides. */
            deleted_rows: number | null;
            /** @description Null where delete files leave it unknown, or a policy binds you. */
            rows: number | null;
            data_files: number | null;
            size_bytes: number | null;
        };
        ObservationBatchInput: {
            observations: components["schemas"]["ObservationInput"][];
        };
        ObservationInput: {
            /**
             * Format: uuid
             * @description Your own. One that is sent again is recorded once.
             */
            id: string;
            port: string;
            /** Format: uuid */
            dataset: string;
            /** @description How long ago the read was routed. */
            age_ms: number;
            /**
             * @description * `flags` - flags
             *     * `column` - column
             * @enum {string}
             */
            authority: "flags" | "column";
            shadowed?: boolean;
            /**
             * @description * `postgres` - postgres
             *     * `iceberg` - iceberg
             * @enum {string}
             */
            routed_to: "postgres" | "iceberg";
            /**
             * @description Null if it failed.
             *
             *     * `postgres` - postgres
             *     * `iceberg` - iceberg
             * @enum {string|null}
             */
            served_from: "postgres" | "iceberg" | null;
            /** Format: double */
            postgres_ms?: number | null;
            /** Format: double */
            iceberg_ms?: number | null;
            /** @description If you read both sides. */
            sides_agreed?: boolean | null;
            /** @description The name of the error that Iceberg gave. */
            error?: string | null;
        };
        ObservationReceipt: {
            recorded: number;
            /** @description Recorded before. */
            repeated: number;
            /** @description Not kept: before P2 only shadowed reads are. */
            early: number;
            refused: components["schemas"]["RefusedObservation"][];
        };
        RefusedObservation: {
            /** Format: uuid */
            id: string;
            /**
             * @description * `unknown-port` - unknown-port
             *     * `unknown-dataset` - unknown-dataset
             *     * `too-old` - too-old
             *     * `misrouted` - misrouted
             * @enum {string}
             */
            code: "unknown-port" | "unknown-dataset" | "too-old" | "misrouted";
            detail: string;
        };
        RoutingSnapshot: {
            ports: components["schemas"]["PortFacts"][];
            flags: components["schemas"]["FlagGroup"][];
            /** @description The tables that it can route: those that you may describe. Null for all. */
            covers: string[] | null;
        };
        PortFacts: {
            name: string;
            strict: boolean;
            column_share: number;
        };
        FlagGroup: {
            /** @description Null for every port. */
            port: string | null;
            /**
             * @description * `off` - off
             *     * `shadow` - shadow
             *     * `iceberg` - iceberg
             * @enum {string}
             */
            mode: "off" | "shadow" | "iceberg";
            /** @description Null for every dataset. */
            datasets: string[] | null;
        };
        SqlInput: {
            workspace: string;
            /** @description One statement, in DuckDB's dialect. */
            sql: string;
            /** @description For names that give none. Else the workspace's default. */
            catalog?: string | null;
            /** @description For names that give none. Else the catalog's default. */
            schema?: string | null;
            /** @description Routes every table as this port does. */
            port?: string | null;
            /**
             * Format: uuid
             * @description Choose one, to cancel the query by it.
             */
            id?: string;
            /** @description This one and no other. Else the tables' own engine. */
            engine?: string | null;
            /** @description Rows; 10,000 unless given. */
            limit?: number;
        };
        SqlAnswer: {
            /** Format: uuid */
            id: string;
            columns: components["schemas"]["ResultColumn"][];
            readonly rows: unknown[][];
            truncated: boolean;
            engine: string;
            tables: components["schemas"]["ReadTable"][];
            warnings: string[];
            created: components["schemas"]["Created"] | null;
        };
        ResultColumn: {
            name: string;
            /** @description Iceberg's. */
            type: unknown | null;
        };
        ReadTable: {
            /** Format: uuid */
            id: string;
            name: string;
            served_from: string | null;
            warning: string | null;
        };
        Created: {
            /** Format: uuid */
            id: string;
            name: string;
            kind: string;
            tier: string | null;
            row_count: number | null;
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export interface operations {
    objects_create: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same request under the same key replays its answer for 24 hours. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["BirthInput"];
            };
        };
        responses: {
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["BornObject"];
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    objects_aggregate_retrieve: {
        parameters: {
            query?: {
                /** @description A native as it was at this time, with a zone. */
                as_of?: string;
                /** @description As SQL: `miles > 500 AND id != 3`. */
                filter?: string;
                /** @description Repeat the parameter, or put commas between the names. */
                group_by?: string[];
                /** @description `count` (the default), `sum(price)` and so on. Repeat the parameter. */
                measure?: string[];
                port?: string;
                /** @description A native as it was at this snapshot. */
                snapshot?: string;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Answer"];
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    objects_route_retrieve: {
        parameters: {
            query?: {
                port?: string;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Route"];
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    objects_rows_retrieve: {
        parameters: {
            query?: {
                /** @description A native as it was at this time, with a zone. */
                as_of?: string;
                /** @description Repeat the parameter, or put commas between the names. */
                columns?: string[];
                /** @description Follow `next` instead of setting it. */
                cursor?: string;
                /** @description As SQL: `miles > 500 AND id != 3`. */
                filter?: string;
                limit?: number;
                port?: string;
                /** @description A native as it was at this snapshot. */
                snapshot?: string;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Page"];
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    objects_rows_create: {
        parameters: {
            query?: {
                /**
                 * @description * `append` - append
                 *     * `upsert` - upsert
                 *     * `delete` - delete
                 *     * `replace` - replace
                 */
                mode?: "append" | "upsert" | "delete" | "replace";
                port?: string;
            };
            header?: {
                /** @description The same request under the same key replays its answer for 24 hours. */
                "Idempotency-Key"?: string;
            };
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: {
            content: {
                "application/json": components["schemas"]["RowsInput"];
                "text/csv": string;
                "application/x-ndjson": string;
                "application/jsonl": string;
                "application/vnd.apache.parquet": string;
                "application/x-parquet": string;
                "application/vnd.apache.arrow.stream": string;
                "application/vnd.apache.arrow.file": string;
            };
        };
        responses: {
            201: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Written"];
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    objects_schema_retrieve: {
        parameters: {
            query?: {
                /** @description A native as it was at this time, with a zone. */
                as_of?: string;
                port?: string;
                /** @description A native as it was at this snapshot. */
                snapshot?: string;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Shape"];
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    objects_schema_create: {
        parameters: {
            query?: {
                port?: string;
            };
            header?: {
                /** @description The same request under the same key replays its answer for 24 hours. */
                "Idempotency-Key"?: string;
            };
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ColumnsInput"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["Shape"];
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    objects_snapshots_list: {
        parameters: {
            query?: {
                /** @description A page number within the paginated result set. */
                page?: number;
                /** @description Number of results to return per page. */
                page_size?: number;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["PaginatedSnapshotList"];
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    objects_stream_retrieve: {
        parameters: {
            query?: {
                /** @description A native as it was at this time, with a zone. */
                as_of?: string;
                /** @description Repeat the parameter, or put commas between the names. */
                columns?: string[];
                /** @description As SQL: `miles > 500 AND id != 3`. */
                filter?: string;
                /**
                 * @description Else by `Accept`.
                 *
                 *     * `arrow` - arrow
                 *     * `csv` - csv
                 *     * `raw-csv` - raw-csv
                 *     * `jsonl` - jsonl
                 *     * `parquet` - parquet
                 */
                format?: "arrow" | "csv" | "raw-csv" | "jsonl" | "parquet";
                port?: string;
                /** @description A native as it was at this snapshot. */
                snapshot?: string;
            };
            header?: never;
            path: {
                id: string;
            };
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/vnd.apache.arrow.stream": string;
                    "text/csv; charset=utf-8": string;
                    "application/x-ndjson": string;
                    "application/vnd.apache.parquet": string;
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    observations_create: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same request under the same key replays its answer for 24 hours. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["ObservationBatchInput"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["ObservationReceipt"];
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    routing_retrieve: {
        parameters: {
            query?: never;
            header?: {
                "If-None-Match"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody?: never;
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["RoutingSnapshot"];
                };
            };
            /** @description Unchanged. */
            304: {
                headers: {
                    [name: string]: unknown;
                };
                content?: never;
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
    sql_create: {
        parameters: {
            query?: never;
            header?: {
                /** @description The same request under the same key replays its answer for 24 hours. */
                "Idempotency-Key"?: string;
            };
            path?: never;
            cookie?: never;
        };
        requestBody: {
            content: {
                "application/json": components["schemas"]["SqlInput"];
            };
        };
        responses: {
            200: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/json": components["schemas"]["SqlAnswer"];
                };
            };
            /** @description A refusal. */
            default: {
                headers: {
                    [name: string]: unknown;
                };
                content: {
                    "application/problem+json": components["schemas"]["Problem"];
                };
            };
        };
    };
}
