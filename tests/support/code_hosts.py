"""Small GitHub and GitLab payloads, all about one commit of acme/app."""

from support.deliveries import SHA


def github(action=None, **fields):
    return {
        "action": action,
        "repository": {"id": 1, "full_name": "acme/app"},
        "sender": {"login": "dev", "type": "User"},
        **fields,
    }


def pull_request(action="opened", number=12, sha=SHA):
    pull = {"number": number, "title": "Füx", "body": "a\r\nb", "head": {"ref": "fix", "sha": sha}}
    return github(action, pull_request=pull)


def issue_comment(body="Why?", association="MEMBER", number=12):
    issue = {"number": number, "title": "Fix", "pull_request": {}, "author_association": "OWNER"}
    return github("created", issue=issue, comment={"body": body, "author_association": association})


def github_run(name="workflow_run", conclusion="failure", **fields):
    if name == "status":
        return github(sha=SHA, state=conclusion, context="ci", branches=[])
    run = {"id": 77, "name": "CI", "head_sha": SHA, "head_branch": "fix", "pull_requests": []}
    run |= {"status": "completed" if conclusion else "queued", "conclusion": conclusion}
    return github("completed", **{name: run | fields})


def gitlab(kind, details=None, **fields):
    project = {"id": 1, "path_with_namespace": "acme/app", "web_url": "https://git.test/acme/app"}
    return {
        "object_kind": kind,
        "project": project,
        "user": {"id": 5, "username": "dev"},
        "object_attributes": details,
        **fields,
    }


MERGE_REQUEST = {"iid": 12, "title": "Füx", "source_branch": "fix", "last_commit": {"id": SHA}}


def merge_request(action="open", **fields):
    return gitlab("merge_request", MERGE_REQUEST | {"action": action, **fields})


def note(text="Why?", on="merge_request", **fields):
    topic = MERGE_REQUEST if on == "merge_request" else {"iid": 12, "title": "Bug"}
    return gitlab("note", {"note": text, **fields}, **{on: topic})


def pipeline(status="failed", **fields):
    return gitlab("pipeline", {"id": 77, "ref": "fix", "sha": SHA, "status": status}, **fields)


def gitlab_job(status="failed", ref="fix"):
    job = {"build_id": 8, "build_name": "unit", "build_status": status, "pipeline_id": 77}
    return gitlab("build", ref=ref, sha=SHA, **job)
