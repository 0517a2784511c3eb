"""Copies that pause, by another user under the shipped unit and by a client of real Samba.

The daemon may take no lease on another user's file, so these pass only if the root helper asks for it.
"""

import json
import time

import pytest

from fixtures import tiny
from tests.vm import rig
from tests.vm.conftest import wait_for
from tests.watching import hashes

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]

DROP = "/srv/modelintake/drop"
SETTLE, PATIENCE = 2, 10
# It passes for a vocabulary wherever it is cut, so only the open file shows that more is coming.
VOCABULARY = "".join(f"word{number:07}\n" for number in range(200_000))
PORT = 4455
SAMBA = f"""
[global]
server role = standalone server
interfaces = 127.0.0.1
bind interfaces only = yes
smb ports = {PORT}
disable netbios = yes
load printers = no
disable spoolss = yes

[drop]
path = {DROP}
read only = no
valid users = alice
"""
# Usage: stopper FOLDER COMMAND... It leaves the command stopped with the vocabulary open, and prints its
# process group. The command runs only in short bursts, so that even a quick copy is caught.
STOPPER = """
import glob, os, signal, subprocess, sys, time

def is_open():
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        try:
            target = os.readlink(link)
        except OSError:
            continue
        if target.startswith(sys.argv[1] + "/") and "vocab.txt" in target:
            return True
    return False

def has_begun():
    return os.path.isdir(sys.argv[1]) and any("vocab.txt" in name for name in os.listdir(sys.argv[1]))

for attempt in range(20):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    copy = subprocess.Popen(["nice", "-n", "19", *sys.argv[2:]], start_new_session=True, **quiet)
    while copy.poll() is None:
        os.killpg(copy.pid, signal.SIGSTOP)
        if has_begun():
            time.sleep(0.2)
            if is_open():
                print(copy.pid)
                sys.exit()
        os.killpg(copy.pid, signal.SIGCONT)
        time.sleep(0.001)
    subprocess.run(["rm", "-rf", sys.argv[1]], check=True)
sys.exit("the copy always ended before it could be stopped")
"""
TOOLS = {
    "cp": f"cp -r --reflink=never cp {DROP}/",
    "rsync": f"rsync -r rsync {DROP}/",
    "partial": f"rsync -r --partial partial {DROP}/",
    "inplace": f"rsync -r --inplace inplace {DROP}/",
    "tar": f"tar xf tar.tar -C {DROP}",
}


@pytest.fixture
def guest(core_box):
    if core_box.run("id alice", expect=None).status:
        core_box.run("useradd -m alice; useradd -m llama")
        core_box.run_as("admin", rig.manual("Give others access"))
    core_box.write("/usr/local/bin/stopper.py", STOPPER)
    yield core_box
    core_box.run(f"find {DROP} -mindepth 1 -delete")


def bring(guest, name, seed, content):
    """A model with no evidence, in alice's home folder. Gives the hashes of its files."""
    source = tiny.safetensors(content / name, seed=seed, files={"vocab.txt": VOCABULARY})
    guest.run_as("alice", f"mkdir {name}")
    for path in source.iterdir():
        guest.write(f"/home/alice/{name}/{path.name}", path.read_bytes())
    return hashes(source)


def set_pace(guest, settle, patience):
    guest.policy(require="none", drop={"settle": f"{settle}s", "patience": f"{patience}s"})


def outlasts_patience(guest, names):
    """The daemon has seen a writer in each, and takes none of them however long they pause."""

    def waits_for_all():
        said = [event["MESSAGE"] for event in guest.events("waiting") if "for writing" in event["MESSAGE"]]
        return all(any(f"{DROP}/{name}:" in message for message in said) for name in names)

    wait_for(waits_for_all)
    time.sleep(3 * PATIENCE)
    assert guest.events("verdict") == []


def ends_whole(guest, expected):
    wait_for(lambda: not guest.run(f"ls -A {DROP}").stdout, 900)
    results = {result["name"]: result for result in guest.json("list")["results"]}
    for name, files in expected.items():
        listed = guest.run(f"cd {results[name]['path']}; sha256sum *").stdout
        assert set(listed.split()[::2]) == files, json.dumps(results[name])
        assert results[name]["source"]["owner"] == "alice"
    assert not {one["name"] for one in guest.json("status", expect=None)["waiting"]} & expected.keys()


@pytest.mark.extended
def test_another_user_stops_and_continues_each_tool(guest, content):
    expected = {name: bring(guest, name, seed, content) for seed, name in enumerate(TOOLS, 200)}
    guest.run_as("alice", "tar cf tar.tar tar")
    set_pace(guest, 600, 600)  # a copy that was missed is deleted and begun again
    guest.forget()
    groups = []
    for name, command in TOOLS.items():
        umask = "077" if name in ("cp", "rsync") else "022"
        stop = f"umask {umask}; python3 /usr/local/bin/stopper.py {DROP}/{name} {command}"
        groups.append(int(guest.run_as("alice", stop).stdout))
    set_pace(guest, SETTLE, PATIENCE)
    outlasts_patience(guest, TOOLS)
    set_pace(guest, 10, 30)  # five copies now share one emulated processor
    guest.run("kill -CONT -- " + " ".join(f"-{group}" for group in groups))
    ends_whole(guest, expected)


def test_a_client_of_samba_pauses_in_the_middle_of_a_file(guest, content):
    expected = {"shared": bring(guest, "shared", 210, content)}
    set_pace(guest, SETTLE, PATIENCE)
    guest.write("/etc/samba/smb.conf", SAMBA)
    guest.run("mkdir -p /run/samba; printf 'secret\\nsecret\\n' | smbpasswd -s -a alice")
    guest.run("systemd-run -q -u test-smbd /usr/sbin/smbd --foreground --no-process-group")
    client = f"smbclient //127.0.0.1/drop -p {PORT} -U alice%secret -t 600"
    try:
        wait_for(lambda: guest.run(f"{client} -c ls", expect=None).status == 0)
        guest.forget()
        # The vocabulary comes through a pipe that runs dry half way, with the file open on the server.
        pause = "until [ -e /run/go-on ]; do sleep 1; done"
        feed = f"head -c 1200000 vocab.txt; {pause}; tail -c +1200001 vocab.txt"
        slowly = f"({feed}) | {client} -c 'mkdir shared; cd shared; put - vocab.txt'"
        guest.write("/root/slowly.sh", f"cd /home/alice/shared; {slowly}; echo $? > /run/ended\n")
        guest.run("systemd-run -q -u test-client bash /root/slowly.sh")
        wait_for(lambda: guest.run(f"test -e {DROP}/shared/vocab.txt", expect=None).status == 0)
        others = [path.name for path in (content / "shared").iterdir() if path.name != "vocab.txt"]
        puts = "; ".join(f"put {name}" for name in others)
        guest.run(f"cd /home/alice/shared; {client} -c 'cd shared; {puts}'")
        outlasts_patience(guest, expected)
        guest.run("touch /run/go-on")
        assert wait_for(lambda: guest.run("cat /run/ended", expect=None).stdout) == "0\n"
        ends_whole(guest, expected)
    finally:
        guest.run("systemctl stop test-client || true; systemctl stop test-smbd", expect=None)
