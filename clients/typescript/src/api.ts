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
            layout?: components["schemas"]["LayoutInput"] | null;
            retention?: components["schemas"]["RetentionInput"] | null;
        };
        ColumnInput: {
            name: string;
            /** @description An Iceberg type: "long", "decimal(9,2)", or an object. */
            type: unknown;
            required?: boolean;
            doc?: string | null;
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
        Object: {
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
            readonly row_count: number | null;
            readonly size_bytes: number | null;
            /** Format: date-time */
            readonly created_at: string;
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
                    "application/json": components["schemas"]["Object"];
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
}
