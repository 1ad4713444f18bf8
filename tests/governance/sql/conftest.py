import pytest

FLIGHTS = [{"id": 1, "tail": "N1"}, {"id": 2, "tail": "N2"}, {"id": 3, "tail": None}]


@pytest.fixture
def tables(estate):
    """The same rows as `flights`, a native, and as `old`, in PostgreSQL."""
    made = estate.create("flights", tier="silver"), estate.create("old", storage_backend="postgres")
    for dataset in made:
        estate.append(dataset, FLIGHTS)
    return made


@pytest.fixture
def ask(estate):
    def post(sql, by=None, path="/sql", key=None, **more):
        return estate.api(by).post(path, {"workspace": "east", "sql": sql, **more}, key=key)

    return post


@pytest.fixture
def rows(ask):
    def answered(sql, **more):
        response = ask(sql, **more)
        assert response.status_code == 200, (sql, response.json())
        return response.json()["rows"]

    return answered
