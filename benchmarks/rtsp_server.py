"""A real RTSP server on loopback, for the system's Python, which has GStreamer. It prints a line once it listens."""

import argparse
import hashlib
import urllib.request

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtsp", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import Gio, GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("clip")
parser.add_argument("port")
parser.add_argument("--codec", default="h264")
parser.add_argument("--password")
parser.add_argument("--basic", action="store_true")
parser.add_argument("--sha256", action="store_true", help="The digest of RFC 7616, in place of MD5.")
parser.add_argument("--loss", default="0", help="The share of frames to drop.")
parser.add_argument("--path", action="append", help="Default: /live.")
parser.add_argument("--udp-only", action="store_true")
parser.add_argument("--tls", help="A file with a certificate and its key.")
given = parser.parse_args()


def sha256(*parts: str) -> str:
    return hashlib.sha256(":".join(parts).encode()).hexdigest()


class Sha256Digest(GstRtspServer.RTSPAuth):  # type: ignore[misc]
    """GStreamer's own digest is MD5 only."""

    def do_check(self, context: GstRtspServer.RTSPContext, what: str) -> bool:
        if what != GstRtspServer.RTSP_AUTH_CHECK_MEDIA_FACTORY_ACCESS:
            return bool(what != GstRtspServer.RTSP_AUTH_CHECK_TRANSPORT_CLIENT_SETTINGS)
        offered = context.request.get_header(GstRtsp.RTSPHeaderField.AUTHORIZATION, 0)[1] or ""
        said = urllib.request.parse_keqv_list(urllib.request.parse_http_list(offered.partition(" ")[2]))
        request = sha256(GstRtsp.rtsp_method_as_text(context.method), said.get("uri", ""))
        if said.get("response") == sha256(sha256("viewer", "camera", given.password), "once", request):
            return True
        refusal = GstRtsp.rtsp_message_new_response(GstRtsp.RTSPStatusCode.UNAUTHORIZED, None, context.request).msg
        challenge = 'Digest realm="camera", nonce="once", algorithm=SHA-256'
        refusal.add_header(GstRtsp.RTSPHeaderField.WWW_AUTHENTICATE, challenge)
        context.client.send_message(None, refusal)
        return False


Gst.init(None)
server, factory = GstRtspServer.RTSPServer(address="127.0.0.1", service=given.port), GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    f'( filesrc location="{given.clip}" ! qtdemux ! {given.codec}parse ! identity drop-probability={given.loss} '
    f"! rtp{given.codec}pay name=pay0 config-interval=-1 )"
)
if given.udp_only:
    factory.set_protocols(GstRtsp.RTSPLowerTrans.UDP)
if given.sha256:
    server.set_auth(Sha256Digest())
elif given.password:
    auth, token, permissions = GstRtspServer.RTSPAuth(), GstRtspServer.RTSPToken(), GstRtspServer.RTSPPermissions()
    token.set_string("media.factory.role", "viewer")
    if given.basic:
        auth.add_basic(GstRtspServer.RTSPAuth.make_basic("viewer", given.password), token)
    else:
        auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
        auth.add_digest("viewer", given.password, token)
    for permission in ("media.factory.access", "media.factory.construct"):
        permissions.add_permission_for_role("viewer", permission, True)
    factory.set_permissions(permissions)
    if given.tls:
        auth.set_tls_certificate(Gio.TlsCertificate.new_from_file(given.tls))
    server.set_auth(auth)
for path in given.path or ["/live"]:
    server.get_mount_points().add_factory(path, factory)
if not server.attach(None):
    raise SystemExit("cannot listen")
print("listening", flush=True)
GLib.MainLoop().run()
