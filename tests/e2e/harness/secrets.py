"""What the tests of secrets share."""
import base64

SECRET = "sk-live/Zq8+vN3w=Tr7Kd0xYb5Hm2Ue9"
MASK = "*" * len(SECRET)
BEARER = {"headers": {"Authorization": "Bearer ${key}"}}


def policy_for(source, inject=BEARER, url="https://api.test/**", **more):
    """A policy with one rule, which injects the secret `key`."""
    return {"allow": [{"url": url, "inject": inject}], "secrets": {"key": source}, **more}


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def placeholders(yett, gateway):
    """The variables that `yett env` prints."""
    done = yett("env", "--policy", gateway.policy_path)
    assert done.returncode == 0, done.stderr
    return dict(line.split("=", 1) for line in done.stdout.splitlines() if line[:1].isalpha())


def injected(gateway, api, **options):
    """The bearer token that the origin gets with a request now; None if yett answers 503."""
    response = gateway.get(api.url + "/", **options)
    if response.status == 503:
        return None
    assert response.status == 200, response
    return api.requests[-1].headers["authorization"].removeprefix("Bearer ")


def start_up_error(yett, site, policy, env=None):
    """What `yett serve` says as it refuses to start."""
    gateway = {"listen": {"proxy": "127.0.0.1:19999"}, "state_dir": site.path / "state"}
    done = yett("serve", "--policy", site.write_policy(policy, gateway=gateway), env=env)
    assert done.returncode == 2, done.stderr
    return done.stderr + done.stdout
