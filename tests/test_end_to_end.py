import json

import pytest

from .stories import end_to_end


@pytest.mark.parametrize("kind", ["embedded", "scaled"])
def test_a_copy_is_sold_attacked_and_traced(kind, request, digits):
    deployment = request.getfixturevalue(kind)
    sale = end_to_end(deployment.clients[0], deployment.clients[-1], digits)

    assert deployment.run("journal", "check", "--json")["valid"]
    assert b'taggant_jobs{kind="build",status="ready"}' in deployment.seller.call("GET", "/v1/metrics")
    logs = deployment.logs()
    lines = [json.loads(line) for line in logs.splitlines() if line.startswith("{")]
    assert any(line.get("job") == sale.copies[0]["id"] for line in lines)
    for secret in (deployment.environment["TAGGANT_ADMIN_TOKEN"], sale.copies[0]["token"], "://taggant:"):
        assert secret not in logs
