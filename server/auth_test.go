package server

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"path"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server/auth"
)

const authReader, authWriter, authAdmin = "reader-0123456789", "writer-0123456789", "admin-0123456789"

func authMust[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// authConfig returns a server's settings with TLS and tokens, and the TLS that trusts it.
func authConfig(t *testing.T) (Config, *tls.Config) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate := authMust(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	roots := x509.NewCertPool()
	roots.AddCert(authMust(x509.ParseCertificate(certificate)))
	return Config{
		Dir: t.TempDir(), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler),
		TLS:    &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}},
		Tokens: authMust(auth.Parse("tokens", "# Roles.\nread "+authReader+"\r\n\n  WRITE\t"+authWriter+"\nadmin "+authAdmin)),
	}, &tls.Config{RootCAs: roots}
}

func authStart(t *testing.T) (*Server, *tls.Config) {
	config, trust := authConfig(t)
	s := authMust(Start(config))
	t.Cleanup(func() {
		if err := s.Shutdown(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return s, trust
}

func authDial(t *testing.T, address string, security credentials.TransportCredentials) *grpc.ClientConn {
	conn := authMust(grpc.NewClient(address, grpc.WithTransportCredentials(security)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// authCall sends one message to a method of any kind, and returns the code of its first answer.
func authCall(t *testing.T, conn *grpc.ClientConn, method, token string, request proto.Message) codes.Code {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err == nil {
		_, _ = stream.SendMsg(request), stream.CloseSend() // The receive says why these failed.
		if err = stream.RecvMsg(&emptypb.Empty{}); err == io.EOF {
			return codes.OK
		}
	}
	return status.Code(err)
}

// authMethods has, for each service, the methods that need read, then write, then admin, then another node.
var authMethods = map[string][4]string{
	"tarn.v1.ClusterService": {"GetCluster", "", "DrainNode"},
	"tarn.v1.PeerService":    {3: "Call"},
	"tarn.v1.TableService": {
		"ListTables DescribeTable GetStatus ListFiles ListSnapshots GetStorage FindOffset TraceKey", "",
		"CreateTable AlterTable TruncateTable DropTable Tier PauseTiering Compact Checkpoint CollectGarbage Verify Recover",
	},
	"tarn.v1.RowService":    {"Lookup LookupMany Scan Count ReadChanges GetPosition GetSourcePosition Pin Unpin", "Write Load Transact SettleTransaction DeleteWhere"},
	"tarn.v1.TabletService": {"GetLakeDvSnapshot AcquireLease RenewLease ReleaseLease ReadTail", "", "Prepare Switch"},
	"arrow.flight.protocol.FlightService": {
		"Handshake ListFlights GetFlightInfo PollFlightInfo GetSchema DoGet DoExchange DoAction ListActions", "DoPut",
	},
	"grpc.health.v1.Health":                    {"Check List Watch"},
	"grpc.reflection.v1.ServerReflection":      {"ServerReflectionInfo"},
	"grpc.reflection.v1alpha.ServerReflection": {"ServerReflectionInfo"},
}

func TestAuthGuardsEveryMethod(t *testing.T) {
	t.Parallel()
	s, trust := authStart(t)
	public := authDial(t, s.Addr(), credentials.NewTLS(trust))
	private := authDial(t, s.private.Addr().String(), insecure.NewCredentials())
	contact := authMust(datadir.FindServer(s.config.Dir))
	needs := map[string]int{}
	for service, byRole := range authMethods {
		for role, methods := range byRole {
			for method := range strings.FieldsSeq(methods) {
				needs[path.Join("/", service, method)] = role
			}
		}
	}
	// want is OK for a call that must reach its handler, whatever that makes of an empty request.
	check := func(conn *grpc.ClientConn, method, token string, want codes.Code) {
		t.Helper()
		got := authCall(t, conn, method, token, &emptypb.Empty{})
		if got == codes.InvalidArgument || got == codes.NotFound || got == codes.Unimplemented {
			got = codes.OK
		}
		if got != want {
			t.Errorf("%s at %s with the token %q: %s, want %s", method, conn.Target(), token, got, want)
		}
	}
	for service, info := range s.grpcServers[0].GetServiceInfo() {
		for _, m := range info.Methods {
			method := path.Join("/", service, m.Name)
			needed, listed := needs[method]
			if delete(needs, method); !listed {
				t.Errorf("add %s to authMethods", method)
			}
			if _, listed := rpc.Lookup(method); !listed {
				t.Errorf("add %s to the list in internal/rpc", method)
			}
			for _, token := range []string{"", "unknown-0123456789", authAdmin + "x", contact.Token} {
				check(public, method, token, codes.Unauthenticated)
			}
			for held, token := range []string{authReader, authWriter, authAdmin} {
				if held < needed {
					check(public, method, token, codes.PermissionDenied)
				} else {
					check(public, method, token, codes.OK)
				}
				check(private, method, token, codes.Unauthenticated)
			}
			check(private, method, "", codes.Unauthenticated)
			if service == "tarn.v1.PeerService" {
				check(private, method, contact.Token, codes.PermissionDenied)
			} else {
				check(private, method, contact.Token, codes.OK)
			}
		}
	}
	if len(needs) > 0 {
		t.Errorf("not served: %v", needs)
	}
	check(authDial(t, s.Addr(), insecure.NewCredentials()), tarnv1.TableService_ListTables_FullMethodName, authAdmin, codes.Unavailable)
}

func TestAuthThroughTheClient(t *testing.T) {
	t.Parallel()
	s, trust := authStart(t)
	ctx := t.Context()
	connect := func(token string) (*tarn.DB, error) {
		db, err := tarn.Connect(ctx, s.Addr(), tarn.WithTLS(trust), tarn.WithToken(token))
		if err == nil {
			t.Cleanup(func() { _ = db.Close() })
		}
		return db, err
	}
	spec := tarn.TableSpec{Schema: authMust(tarn.ParseSchema("id long")), Key: []string{"id"}}
	admin, reader := authMust(connect(authAdmin)), authMust(connect(authReader))
	authMust(admin.CreateTable(ctx, "t", spec))
	if n, err := reader.Count(ctx, "t", tarn.Query{}); n != 0 || err != nil {
		t.Errorf("a reader counted %d rows: %v", n, err)
	}
	if err := reader.DropTable(ctx, "t"); !errors.Is(err, errs.ErrDenied) {
		t.Errorf("a reader dropping a table: %v", err)
	}
	writer := authMust(connect(authWriter))
	tx := writer.Begin(tarn.TransactionOptions{})
	tx.Truncate(authMust(writer.Table(ctx, "t")))
	if _, err := tx.Commit(ctx); !errors.Is(err, errs.ErrDenied) {
		t.Errorf("a writer truncating in a transaction: %v", err)
	}
	stranger, err := connect("unknown-0123456789")
	if err == nil {
		_, err = stranger.Tables(ctx)
	}
	if !errors.Is(err, errs.ErrDenied) {
		t.Errorf("an unknown token: %v", err)
	}

	conn := authDial(t, s.Addr(), credentials.NewTLS(trust))
	evolve := &tarnv1.LoadRequest{Table: "t", Evolve: true, ArrowIpc: authMust(arrowwire.Whole(authMust(tarn.ParseSchema("id long, note string"))))}
	for _, c := range []struct {
		token   string
		want    codes.Code
		columns int
	}{{authWriter, codes.PermissionDenied, 1}, {authAdmin, codes.OK, 2}} {
		got := authCall(t, conn, tarnv1.RowService_Load_FullMethodName, c.token, evolve)
		if columns := len(authMust(s.engine.Definition(ctx, "t")).Schema().Fields); got != c.want || columns != c.columns {
			t.Errorf("a load that evolves, with %s: %s and %d columns, want %s and %d", c.token, got, columns, c.want, c.columns)
		}
	}
}

func TestAuthIsNeededBeyondLoopback(t *testing.T) {
	t.Parallel()
	const documentationAddress = "192.0.2.1:0" // It is refused before anything listens.
	for name, change := range map[string]func(*Config){
		"neither":   func(c *Config) { c.Listen, c.TLS, c.Tokens = documentationAddress, nil, nil },
		"no TLS":    func(c *Config) { c.Listen, c.TLS = documentationAddress, nil },
		"no tokens": func(c *Config) { c.Listen, c.Tokens = documentationAddress, nil },
		"HTTP":      func(c *Config) { c.HTTP, c.Tokens = documentationAddress, nil },
	} {
		config, _ := authConfig(t)
		change(&config)
		if _, err := Start(config); !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), "--insecure") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAuthRefusesBadTokenFiles(t *testing.T) {
	t.Parallel()
	const secret = "secret-0123456789"
	for text, want := range map[string]string{
		"":                                     "has no token",
		"# read " + secret:                     "has no token",
		secret:                                 "line 1: write read, write or admin",
		secret + " read":                       "line 1: write read, write or admin",
		"none " + secret:                       "line 1: write read, write or admin",
		"\nread " + secret + " more":           "line 2: write read, write or admin",
		"read " + secret[:15]:                  "line 1: a token needs at least 16",
		"read " + secret + "\nadmin " + secret: "line 2: that token is on an earlier line",
	} {
		_, err := auth.Parse("tokens.txt", text)
		if !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), "tokens.txt "+want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
}
