"""A real etcd, API server, controller manager and scheduler."""

import json
import secrets
import subprocess

import requests

from tests.certificates import issue
from tests.doubles import eventually

NODE_ADDRESS = "10.44.0.1"
API = f"https://{NODE_ADDRESS}:6443"


def sh(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


class ControlPlane:
    def __init__(self, folder):
        self.folder, self._processes = folder, []
        self.certificates = issue(folder / "certificates", [NODE_ADDRESS, "127.0.0.1"])
        self.kubeconfig, self._token = folder / "kubeconfig", secrets.token_hex()

    def start(self):
        links = json.loads(sh("ip", "-json", "address"))
        assert not any(link["addr_info"] for link in links), "run it with `make cluster-test`"
        sh("ip", "link", "set", "lo", "up")
        sh("ip", "link", "add", "pods", "address", "02:00:00:00:00:01", "type", "bridge")
        sh("ip", "address", "add", f"{NODE_ADDRESS}/24", "dev", "pods")
        sh("ip", "link", "set", "pods", "up")
        ca, cert, key = (self.certificates / name for name in ("ca.crt", "tls.crt", "tls.key"))
        (self.folder / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
        config = {
            "clusters": [
                {"name": "it", "cluster": {"server": API, "certificate-authority": str(ca)}}
            ],
            "users": [{"name": "it", "user": {"token": self._token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        self.kubeconfig.write_text(json.dumps(config))
        self.spawn("etcd", f"--data-dir={self.folder / 'etcd'}", "--unsafe-no-fsync")
        self.spawn(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE_ADDRESS}",
            f"--tls-cert-file={cert}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={self.folder / 'tokens'}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--service-account-issuer={API}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        assert eventually(self._is_ready, 90)
        common = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        self.spawn("kube-scheduler", *common)
        self.spawn(
            "kube-controller-manager",
            *common,
            f"--root-ca-file={ca}",
            "--controllers=*,-node-lifecycle-controller",
            "--horizontal-pod-autoscaler-sync-period=2s",
        )

    def spawn(self, *command):
        with (self.folder / f"{command[0]}.log").open("a") as log:
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log))

    def stop(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def call(self, method, path, body=None):
        """None where there is no such thing."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        with requests.Session() as session:
            session.trust_env, session.verify = False, str(self.certificates / "ca.crt")
            reply = session.request(method, API + path, json=body, headers=headers, timeout=30)
        assert reply.ok or reply.status_code == 404, reply.text
        return reply.json() if reply.ok else None

    def items(self, path):
        return (self.call("GET", path) or {"items": []})["items"]

    def _is_ready(self):
        try:
            return self.call("GET", "/api/v1/namespaces/default")
        except (requests.ConnectionError, AssertionError):
            return False
