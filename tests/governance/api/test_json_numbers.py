"""A number in a JSON body is stored as it was written, or refused."""

from storage.rows.shape import Shape
from tests.support.estate import refusal

TYPES = {"amount": "decimal(38,17)", "count": "long", "ratio": "double"}


def test_no_digit_is_lost_on_the_way_in(estate):
    shape = Shape.parse([{"name": name, "type": kind} for name, kind in TYPES.items()], [])
    dataset, api = estate.create(shape=shape, storage_backend="postgres"), estate.api()

    def write(column, number):
        body = f'{{"rows": [{{"{column}": {number}}}]}}'
        return api.post(f"/objects/{dataset.id}/rows?mode=replace", body)

    for column, number, stored in [
        ("amount", "100000000000000000001", "100000000000000000001.00000000000000000"),
        ("amount", "0.10000000000000001", "0.10000000000000001"),
        ("count", "-9223372036854775808", -(2**63)),
        ("ratio", "0.30000000000000004", 0.1 + 0.2),
    ]:
        assert write(column, number).status_code == 201
        assert estate.read(dataset)[0][column] == stored
    for column, number in [
        ("count", "1.00000000000000000001"),
        ("count", "1.152921504606847e+18"),
        ("ratio", "100000000000000000001"),
        ("ratio", "1e-400"),
        ("ratio", "1e-" + "9" * 30),
    ]:
        assert refusal(write(column, number)) == (400, "invalid"), number
