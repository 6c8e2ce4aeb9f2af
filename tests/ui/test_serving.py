import http.client

import pytest
from playwright.sync_api import expect

from tests.e2e.process import Server, run


def raw_status(server, path):
    """httpx would tidy the dots away before the server saw them."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("GET", path)
    status = connection.getresponse().status
    connection.close()
    return status


def test_the_page_has_a_strict_policy_and_can_be_cached(smol):
    page = smol.http.get("/")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert smol.http.get("/", headers={"if-none-match": page.headers["etag"]}).status_code == 304


@pytest.mark.parametrize(
    "path", ["/ui/__init__.py", "/ui/js", "/ui/../server/app.py", "/ui/%00.js", "/ui/" + "a" * 300 + ".js"]
)
def test_only_the_pages_own_files_are_served(smol, path):
    assert raw_status(smol, path) == 404


def test_path_serves_a_folder_and_nothing_outside_it(tiny_model_path, tmp_path):
    site = tmp_path / "site"
    (site / "docs").mkdir(parents=True)
    for name in ("site/index.html", "site/docs/index.html", "site/app.js", "site/.env", "secret.txt"):
        (tmp_path / name).write_text(name)
    (site / "link.txt").symlink_to(tmp_path / "secret.txt")
    with Server("-m", tiny_model_path, "-t", 1, "--path", site) as server:
        served = [server.http.get(path).text for path in ("/", "/docs/", "/app.js")]
        assert served == ["site/index.html", "site/docs/index.html", "site/app.js"]
        outside = [
            "/../secret.txt",
            "/%2e%2e/secret.txt",
            f"/{tmp_path}/secret.txt",
            "/link.txt",
            "/.env",
            "/ui/js/main.js",
        ]
        assert {raw_status(server, path) for path in outside} == {404}
        assert server.complete("a")["choices"]


def test_a_missing_folder_stops_the_start(tmp_path):
    result = run("--path", tmp_path / "absent")
    assert result.returncode and "--path" in result.stderr and "folder" in result.stderr


def test_no_ui(tiny_model_path):
    with Server("-m", tiny_model_path, "-t", 1, "--no-ui") as server:
        assert {raw_status(server, path) for path in ("/", "/ui/js/main.js")} == {404}
        server.refusal("/ui/markdown", 404, texts=[])


def test_a_prefix_a_key_and_private_slots(visit, tiny_model_path):
    flags = ["--api-prefix", "/llm", "--api-key", "sesame", "--no-slots", "-n", 4]
    with Server("-m", tiny_model_path, "-t", 1, *flags) as server:
        server.refusal("/llm/ui/markdown", 401, texts=["a"])
        user = visit(f"{server.url}/llm", tolerating=["401", "501"])
        expect(user.button("Send")).to_be_disabled()
        user.box("API key").fill("wrong")
        user.button("Unlock").click()
        expect(user.page.get_by_role("alert")).to_contain_text("did not accept")
        user.box("API key").fill("sesame")
        user.button("Unlock").click()
        expect(user.ask("hello")[0]).to_contain_text("tok/s")
        user.page.reload()
        user.page.get_by_role("link", name="Slots").click()
        expect(user.page.get_by_text("The slots are private")).to_be_visible()
        user.button("Forget the API key").click()
        expect(user.box("API key")).to_be_visible()
        user.page.close()
