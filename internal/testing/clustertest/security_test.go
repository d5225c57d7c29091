//go:build unix

package clustertest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/tarn-db/tarn"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

const adminToken, readToken = "admin-0123456789", "read-0123456789a"

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return true }

func (r *rig) write(name string, content []byte) string {
	file := filepath.Join(r.TempDir(), name)
	r.ok(os.WriteFile(file, content, 0o600))
	return file
}

// certify makes one certificate for every server and client, which is its own authority.
func (r *rig) certify() (certFile, keyFile string, _ *tls.Config) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	r.ok(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	r.ok(err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	r.ok(err)
	certFile = r.write("cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	keyFile = r.write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}))
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	r.ok(err)
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	return certFile, keyFile, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
}

// secure gives etcd and the nodes TLS, etcd the user tarn, and the nodes tokens.
func (r *rig) secure() (trust *tls.Config) {
	cert, key, trust := r.certify()
	r.etcd.Kill()
	r.etcd.CertFile, r.etcd.KeyFile = cert, key
	r.ok(r.etcd.Start(r.Context()))
	admin, ctx, done := r.etcdClient(trust), r.Context(), func(_ any, err error) { r.ok(err) }
	for _, name := range []string{"root", "tarn"} {
		done(admin.RoleAdd(ctx, name))
		done(admin.UserAdd(ctx, name, name+"-password"))
		done(admin.UserGrantRole(ctx, name, name))
	}
	done(admin.RoleGrantPermission(ctx, "tarn", "/tarn/", clientv3.GetPrefixRangeEnd("/tarn/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	done(admin.AuthEnable(ctx))

	r.flags = []string{
		"--tls-cert", cert, "--tls-key", key, "--tls-ca", cert, "--etcd-ca", cert, "--etcd-cert", cert, "--etcd-key", key,
		"--tokens", r.write("tokens", []byte("admin "+adminToken+"\nread "+readToken)),
	}
	r.access = []tarn.Option{tarn.WithTLS(trust), tarn.WithToken(adminToken)}
	for _, n := range r.nodes {
		n.Credentials = []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLS(trust)), grpc.WithPerRPCCredentials(bearer(adminToken))}
	}
	return trust
}

func TestNodesProveWhoTheyAre(t *testing.T) {
	r := newRig(t)
	trust := r.secure()
	// A node waits a term for etcd, so these get their refusal even if the first try to log in times out.
	flags := r.flags
	r.flags = append(r.flags, "--node-term", "1m")
	r.ok(r.etcd.Signal(syscall.SIGSTOP))
	time.AfterFunc(5*time.Second, func() { _ = r.etcd.Signal(syscall.SIGCONT) })
	for i, user := range []string{"tarn", ""} {
		r.env = []string{"TARN_ETCD_USER=" + user, "TARN_ETCD_PASSWORD=mistaken"}
		err := r.start(r.nodes[i])
		if log := r.nodes[i].Log(); !strings.Contains(log, "etcd refuses this node") || strings.Contains(log, etcdIsSlow) || strings.Contains(log, "mistaken") {
			t.Fatalf("the user %q with a wrong password got %v", user, err)
		}
	}
	r.flags = flags
	r.env = []string{"TARN_ETCD_USER=tarn", "TARN_ETCD_PASSWORD=tarn-password"}
	l := r.startLoad()

	for _, n := range r.nodes {
		conn, err := grpc.NewClient("passthrough:///"+n.Address, n.Credentials...)
		r.ok(err)
		call, err := tarnv1.NewPeerServiceClient(conn).Call(t.Context())
		r.ok(err)
		r.ok(call.CloseSend())
		if _, err := call.Recv(); status.Code(err) != codes.PermissionDenied {
			t.Errorf("an admin that calls %s as a node would got %v", n.ID, err)
		}
		r.ok(conn.Close())
	}
	reader, err := tarn.Connect(t.Context(), r.addresses(), tarn.WithTLS(trust), tarn.WithToken(readToken))
	r.ok(err)
	if _, err := r.open(reader).Upsert(t.Context(), call{upsert, 0, 1}.batch()); !errors.Is(err, tarn.ErrDenied) {
		t.Errorf("a reader's write got %v", err)
	}
	r.ok(reader.Close())

	// A restart voids the tokens that etcd has given out.
	l.etcd.Kill()
	l.ok(l.etcd.Start(t.Context()))
	l.finish()
	// Each costs etcd a slow hash. A node may need a second, if its first comes as etcd starts.
	if logins, err := l.etcd.Logins(t.Context()); err != nil || logins == 0 || logins > 3*len(l.nodes) {
		t.Errorf("the nodes have logged in %d times: %v", logins, err)
	}
}
