package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// Etcd is an etcd of one member, which keeps its address and its data when it is started again.
type Etcd struct {
	*Process
	Address, DataDir string
	// With CertFile, etcd has TLS, and takes only clients with that same certificate.
	CertFile, KeyFile      string
	program, peer, metrics string
}

// NewEtcd returns an etcd that has yet to start, with its files in dir.
func NewEtcd(program, dir string) *Etcd {
	return &Etcd{Address: FreeAddress(), DataDir: filepath.Join(dir, "etcd"), program: program, peer: FreeAddress(), metrics: FreeAddress()}
}

// Start returns once etcd takes calls.
func (e *Etcd) Start(ctx context.Context) (err error) {
	clients, peers, metrics := "http://"+e.Address, "http://"+e.peer, "http://"+e.metrics
	flags := []string{"--data-dir", e.DataDir, "--listen-metrics-urls", metrics}
	if e.CertFile != "" {
		clients = "https://" + e.Address
		flags = append(flags, "--cert-file", e.CertFile, "--key-file", e.KeyFile, "--trusted-ca-file", e.CertFile)
	}
	flags = append(flags, "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
	if e.Process, err = Start(exec.Command(e.program, flags...), e.DataDir+".log"); err != nil {
		return err
	}
	return e.Await(ctx, func(ctx context.Context) error {
		_, err := Get(ctx, metrics+"/health")
		return err
	})
}

var loginsLine = regexp.MustCompile(`(?m)^grpc_server_started_total\{grpc_method="Authenticate".* (\d+)$`)

// Logins counts the tries to log in since etcd last started.
func (e *Etcd) Logins(ctx context.Context) (int, error) {
	metrics, err := Get(ctx, "http://"+e.metrics+"/metrics")
	line := loginsLine.FindStringSubmatch(metrics)
	if line == nil {
		return 0, errors.Join(err, errors.New("etcd does not count its logins"))
	}
	return strconv.Atoi(line[1])
}

// Get returns the body of a reply to GET, and also an error if its status is not 200.
func Get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", url, response.Status)
	}
	return string(body), err
}

// Bucket is the one bucket of an S3.
const Bucket = "tarn"

const dummyKey, region = "dummy", "us-east-1"

// S3 is a running SeaweedFS.
type S3 struct {
	*Process
	Endpoint string
}

// StartS3 runs the program weed with its files in dir, and returns once Bucket takes objects.
func StartS3(ctx context.Context, program, dir string) (*S3, error) {
	identities := fmt.Sprintf(`{"identities": [{"name": "tests", "credentials": [{"accessKey": %q, "secretKey": %[1]q}], "actions": ["Admin"]}]}`, dummyKey)
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o644)); err != nil {
		return nil, err
	}
	command := exec.Command(program, "server", "-s3", "-dir="+dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.config=s3.json",
		"-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=1024", "-volume.max=64",
		"-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock")
	command.Dir = dir
	server := &S3{}
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		address := FreeAddress()
		_, port, _ := net.SplitHostPort(address)
		_, grpcPort, _ := net.SplitHostPort(FreeAddress())
		command.Args = append(command.Args, "-"+part+".port="+port, "-"+part+".port.grpc="+grpcPort)
		server.Endpoint = "http://" + address // The last is S3's.
	}
	var err error
	if server.Process, err = Start(command, filepath.Join(dir, "weed.log")); err != nil {
		return nil, err
	}
	client := s3.New(s3.Options{
		BaseEndpoint: &server.Endpoint, Region: region, UsePathStyle: true, Retryer: aws.NopRetryer{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: dummyKey, SecretAccessKey: dummyKey}, nil
		}),
	})
	return server, server.Await(ctx, func(ctx context.Context) error {
		_, _ = client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: aws.String(Bucket)}) // An earlier try may have made it.
		// A new server may take its first object at once, and then hold up the next for some 15 seconds.
		for i := range 4 {
			object := &s3.PutObjectInput{Bucket: aws.String(Bucket), Key: aws.String(fmt.Sprint("ready-", i)), Body: strings.NewReader("ready")}
			if _, err := client.PutObject(ctx, object); err != nil {
				return err
			}
			time.Sleep(250 * time.Millisecond)
		}
		return nil
	})
}

// UseS3 points this process and its children at an endpoint, and away from the user's own AWS settings.
// The function that it returns puts those back.
func UseS3(endpoint string) (restore func()) {
	before := os.Environ()
	replace := func(settings []string) {
		for _, setting := range os.Environ() {
			if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "AWS_") {
				_ = os.Unsetenv(name) // Only a bad name fails, here and below.
			}
		}
		for _, setting := range settings {
			if name, value, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "AWS_") {
				_ = os.Setenv(name, value)
			}
		}
	}
	replace([]string{
		"AWS_ENDPOINT_URL=" + endpoint, "AWS_REGION=" + region, "AWS_ACCESS_KEY_ID=" + dummyKey, "AWS_SECRET_ACCESS_KEY=" + dummyKey,
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_EC2_METADATA_DISABLED=true",
	})
	return func() { replace(before) }
}
