package main

import (
	"context"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/s3test"
)

func useS3(env *testscript.Env, server *s3test.Server) {
	for _, setting := range server.Env() {
		name, value, _ := strings.Cut(setting, "=")
		env.Setenv(name, value)
	}
}

// upload KEY FILE puts a file in the script's bucket.
func upload(ts *testscript.TestScript, _ bool, args []string) {
	bucket, err := store.NewS3(s3test.Config(ts.Getenv("AWS_ENDPOINT_URL")), "s3://"+s3test.Bucket)
	ts.Check(err)
	ts.Check(bucket.Put(context.Background(), args[0], []byte(ts.ReadFile(args[1]))))
}
