import subprocess
import sys
from pathlib import Path

from taggant.inputs.images import png_of

from .deployments import running
from .stories import register

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)


def test_schemathesis_finds_no_crash_and_no_departure_from_the_document(tmp_path, digits):
    with running(tmp_path) as deployment:
        seller = deployment.seller
        model = register(seller, digits)
        copy = seller.sell(model["id"], "buyer")
        case = seller.trace(model["id"], [png_of(digits.images[0])], [0])
        # Real ids, so that requests get past the look-up.
        ids = {"model_id": model["id"], "case_id": case["id"], "copy_id": copy["id"]}
        (tmp_path / "schemathesis.toml").write_text(
            "[parameters]\n" + "".join(f'"path.{k}" = "{v}"\n' for k, v in ids.items())
        )
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{seller.url}/openapi.json", "--seed", "1"]
        command += ["--checks", ",".join(CHECKS), "--max-examples", "15", "--phases", "coverage,fuzzing"]
        as_buyer = ["-H", f"Authorization: Bearer {copy['token']}", "--include-path-regex", "^/v1/copies"]
        for caller in (as_buyer, ["-H", f"Authorization: {seller.http.headers['authorization']}"]):
            done = subprocess.run([*command, *caller], cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout[-6000:]
