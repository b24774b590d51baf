"""--runtime microvm has the same policy, mounts and limits. A boot is slow, so each test does much.
"""
from harness.microvm import BOOT_SECONDS, MICROVM, settings_fixture
from harness.sandboxes import Caller

settings = settings_fixture()


def test_the_same_policy_user_and_mounts(run, origin, settings, tmp_path):
    user = Caller(run, tmp_path, root=False)
    api = origin("api.test")
    work = user.directory("work", {"file": "old\n"})
    through = user.directory("through")
    done = user(f"""uname -r; id -u; grep CapEff /proc/self/status
        curl -s -H "Authorization: $KEY" https://api.test/; curl -s https://other.test/; echo $?
        cat file; echo new >file; touch {through}/made; chmod u+s {through}/made
        exec 3<>/tmp/open; rm /tmp/open; echo removed >&3; cat /proc/self/fd/3
        mkdir -p /tmp/a/b; ln -s b /tmp/a/link; mv /tmp/a /tmp/c; ls /tmp/c
        touch /usr/x || cat /etc/shadow || head -c 3M /dev/zero >/tmp/big || exit 7""",
                MICROVM, "--secret", "KEY@api.test", "--workspace", work, "--rw", through,
                "--disk", "2MiB", policy=settings, env={"KEY": "the-real-key"},
                timeout=BOOT_SECONDS)
    release = settings["gateway"]["microvm"]["kernel"].split("vmlinuz-")[1]
    assert done.stdout.split() == [release, "1000", "CapEff:", "0" * 16, "ok6", "old", "removed",
                                   "b", "link"], done.stderr
    assert done.returncode == 7 and api.requests[0].headers["authorization"] == "the-real-key"
    assert (work / "file").read_text() == "old\n"
    assert done.audit.wait(type="file")["change"] == "changed"
    assert not (through / "made").stat().st_mode & 0o4000
