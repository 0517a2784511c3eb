"""Reading a key file and vouching with it in this process, and making SSH keys and signatures."""

from fixtures import tiny
from modelintake.trust import keys
from tests.provenance.signers import run
from tests.provenance.staging import vouch_for


def read(path, *known):
    (key,) = keys.read_key_file("acme", path, known=known)
    keys.check_carried(key)
    return key


def vouch(folder, trust):
    return vouch_for(folder, {f"{folder.name}.gguf": "weights"}, trust)


def states(folder, trust):
    return sorted(trust.key(signature.key).state for signature in vouch(folder, trust).signatures)


def ssh_key(path):
    run("ssh-keygen", "-t", "ed25519", "-N", "", "-C", "cert-authority", "-f", path)
    return path


def ssh_signed(folder, key, namespace, seed=0):
    tiny.gguf(folder / f"{folder.name}.gguf", seed=seed)
    run("ssh-keygen", "-Y", "sign", "-f", key, "-n", namespace, tiny.checksums(folder))
    return folder


def allowed_signers(key, *options, names="a"):
    public = key.with_suffix(".pub").read_text()
    return tiny.write(key.with_name("allowed"), "".join(f"{names} {o} {public}" for o in options).encode())
