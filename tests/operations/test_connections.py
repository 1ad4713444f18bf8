"""A client that pools its connections can always tell whether the next request may use this one."""

import time
from contextlib import closing
from http.client import HTTPConnection

from carbon.request_bodies import MAX_REMAINDER
from governance.access.tokens import issue_token

UNREAD = {"/api/v1/nothing": 404, "/api/v1/objects": 401, "/iceberg/v1/p/namespaces": 401}


def begin(client, path, headers):
    client.putrequest("POST", path)
    for name, value in ({"Content-Type": "application/json"} | headers).items():
        client.putheader(name, value)
    client.endheaders()


def answer(client):
    response = client.getresponse()
    response.read()
    return response.status, response.getheader("Connection")


def test_a_connection_outlives_a_refusal_or_the_refusal_says_that_it_does_not(estate, web):
    with closing(HTTPConnection("127.0.0.1", web, timeout=60)) as client:
        client.request("GET", "/healthz")
        assert answer(client) == (200, None)
        first = client.sock

        for path, status in UNREAD.items():
            for size in (2, MAX_REMAINDER):
                begin(client, path, {"Content-Length": size})
                time.sleep(0.2)  # Long enough to be refused before the body is there.
                client.send(b" " * size)
                assert answer(client) == (status, None)

        bearer = {"Authorization": f"Bearer {issue_token(estate.app, 'web', actor=estate.owner)}"}
        begin(client, "/api/v1/objects", bearer | {"Transfer-Encoding": "chunked"})
        client.send(b"2\r\n{}\r\n0\r\n\r\n")
        assert answer(client) == (400, None)
        assert client.sock is first

        for never_sent in (
            {"Content-Length": MAX_REMAINDER + 1},
            {"Content-Length": 2, "Expect": "100-continue"},
            {"Transfer-Encoding": "chunked"},
        ):
            begin(client, "/api/v1/objects", never_sent)
            assert answer(client) == (401, "close")
