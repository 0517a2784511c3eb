"""An OpenPGP key with its owner's gpg, for tests of what happens to a key in its lifetime."""

import os
import shutil
import tempfile
from pathlib import Path

from fixtures import tiny
from tests.provenance.signers import run

# As gpg's menu numbers them.
NO_REASON, COMPROMISED, SUPERSEDED, NO_LONGER_USED = range(4)
LONG_AGO = ("--faked-system-time", "20150101T000000")
SHA1 = ("--cert-digest-algo", "SHA1", "--allow-weak-key-signatures")


class Keyring:
    """Call `close` to end its agent."""

    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="gpg-"))  # short, for the agent's socket
        self._env = {**os.environ, "GNUPGHOME": str(self.home)}

    def close(self):
        run("gpgconf", "--kill", "gpg-agent", env=self._env)
        shutil.rmtree(self.home, ignore_errors=True)

    def gpg(self, *arguments, answers=None):
        quiet = ["--no-tty", "--yes", "--disable-dirmngr", "--pinentry-mode", "loopback", "--passphrase", ""]
        mode = ["--batch"] if answers is None else ["--command-fd", "0"]
        typed = "".join(f"{answer}\n" for answer in answers or ()).encode()
        return run("gpg", *quiet, *mode, *arguments, env=self._env, input=typed)

    def _made(self, *arguments):
        lines = self.gpg("--status-fd", "1", *arguments).decode().splitlines()
        return next(line.split()[3] for line in lines if "KEY_CREATED" in line)

    def key(self, *options, algorithm="ed25519", expires="never"):
        name = f"Publisher {len(list(self.home.glob('openpgp-revocs.d/*')))}"
        return self._made(*options, "--quick-generate-key", name, algorithm, "sign", expires)

    def subkey(self, key, *options, algorithm="ed25519", usage="sign", expires="never"):
        return self._made(*options, "--quick-add-key", key, algorithm, usage, expires)

    def export(self, key, path, *options):
        return tiny.write(path, self.gpg(*options, "--export", key))

    def certificate(self, key, path, *options, reason=COMPROMISED):
        """A revocation certificate. The keyring does not take it in."""
        return tiny.write(path, self.gpg(*options, "--gen-revoke", key, answers=["y", reason, "", "y"]))

    def revoke(self, key, *options, reason=COMPROMISED):
        self.gpg("--import", self.certificate(key, self.home / "revocation", *options, reason=reason))

    def revoke_subkey(self, key, subkey, reason=COMPROMISED):
        self.gpg("--edit-key", key, answers=[f"key {subkey}", "revkey", "y", reason, "", "y", "save"])

    def signed(self, folder, *keys, options=(), how="--detach-sign", seed=0):
        """A model in `folder`, with a checksum list that each of these keys or subkeys has signed."""
        tiny.gguf(folder / f"{folder.name}.gguf", seed=seed)
        listing = tiny.checksums(folder)
        self.gpg(*options, *(f"--local-user={key}!" for key in keys), how, listing)
        if how != "--detach-sign":
            listing.unlink()
        return folder
