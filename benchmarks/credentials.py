"""Minting, vending and signing, each against the least that it could cost."""

from uuid import uuid4

from benchmarks.harness import figure, installation, medians, ratio

ROUNDS = 1000
STS_ROUNDS = 50
R2 = "https://account.r2.cloudflarestorage.com"


def main() -> None:
    from django.conf import settings
    from django.db import connections

    from governance.gate.births import NewObject, create_object
    from governance.models import Principal, Privilege
    from governance.vending.belt import AccessTarget
    from governance.vending.credentials import data_privilege, sign, vend
    from storage.credentials import Scope, SignRequest, open_issuer
    from storage.credentials.r2 import R2Issuer
    from storage.credentials.values import Bucket, Key
    from storage.rows.shape import Shape

    shape = Shape.parse([{"name": "id", "type": "long"}], [])
    app, read = Principal.objects.get(name="bench-app"), Privilege.TABLE_READ_DATA
    table = create_object(NewObject(workspace="bench", name="table", shape=shape), actor=app)
    target = AccessTarget.of(table)
    scope = Scope.of(target.location, writable=False)
    r2 = R2Issuer(Bucket(scope.bucket, R2, "auto"), Key("parent", "0" * 64), 3600)
    uri = f"{settings.S3_ENDPOINT}/{scope.bucket}/{scope.prefix}data/a.parquet"
    request = SignRequest("GET", uri, settings.S3_REGION, {"Range": ["bytes=0-9"]})
    cursor = connections["journal"].cursor()
    cursor.execute("CREATE TABLE floor (id uuid PRIMARY KEY)")

    took = medians(
        {
            "One committed insert": lambda: cursor.execute(
                "INSERT INTO floor VALUES (%s)", [uuid4()]
            ),
            "Find the privilege": lambda: data_privilege(app, table),
            "Vend": lambda: vend(target, read, actor=app),
            "Sign": lambda: sign(target, read, request, actor=app),
            "Mint for R2": lambda: r2.mint(scope, app.id),
        },
        ROUNDS,
    )
    took |= medians({"Mint by STS": lambda: open_issuer().mint(scope, app.id)}, STS_ROUNDS)
    for name, seconds in took.items():
        figure(name, seconds * 1e6, "µs")
    ratio("Minting for R2, against 1 ms", took["Mint for R2"] / 1e-3, at_most=1)
    ratio("Minting by STS, against a vend that reuses", took["Mint by STS"] / took["Vend"])
    for name in ("Vend", "Sign"):
        ratio(f"{name}, against one committed insert", took[name] / took["One committed insert"])


if __name__ == "__main__":
    with installation():
        main()
