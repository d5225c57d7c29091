package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
)

// place is where the tables are: the global flags.
type place struct {
	dir, lake, server, caFile string
	useTLS                    bool
	retryFor                  time.Duration
	catalogURL                string
	catalogOptions            []string
}

func (p *place) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&p.dir, "dir", "", "the `folder` of tables (default $TARN_DIR, or ./tarn-data)")
	flags.StringVar(&p.lake, "lake", "", "the `location` of the folder's lake: s3://BUCKET/PREFIX or a path (default $TARN_LAKE, or the one it remembers)")
	flags.StringVar(&p.server, "server", "", "a server's `HOST:PORT`, or several of a cluster with commas (default $TARN_SERVER); its token is $TARN_TOKEN")
	flags.BoolVar(&p.useTLS, "tls", false, "connect to the server over TLS")
	flags.StringVar(&p.caFile, "tls-ca", "", "connect over TLS, trusting this PEM `file` (default $TARN_TLS_CA)")
	flags.DurationVar(&p.retryFor, "retry-for", 30*time.Second, "how long to keep trying a server that has gone away")
	flags.StringVar(&p.catalogURL, "catalog", "", "the `URL` of an Iceberg REST catalog to keep new tables in (default $TARN_CATALOG)")
	flags.StringArrayVar(&p.catalogOptions, "catalog-set", nil, "a `NAME=VALUE` of that catalog: warehouse, token-url, scope, signing-name, signing-region or tags")
	_ = root.MarkPersistentFlagDirname("dir")
	root.MarkFlagsMutuallyExclusive("dir", "server")
	root.MarkFlagsMutuallyExclusive("lake", "server")
}

// catalog takes its secrets from the environment, where other users cannot see them.
func (p *place) catalog() (tarn.Catalog, error) {
	c := tarn.Catalog{
		URL:   cmp.Or(p.catalogURL, os.Getenv("TARN_CATALOG")),
		Token: os.Getenv("TARN_CATALOG_TOKEN"), Credential: os.Getenv("TARN_CATALOG_CREDENTIAL"),
	}
	tags := "true"
	fields := map[string]*string{
		"warehouse": &c.Warehouse, "token-url": &c.TokenURL, "scope": &c.Scope, "signing-name": &c.SigningName, "signing-region": &c.SigningRegion,
		"tags": &tags,
	}
	for _, option := range p.catalogOptions {
		name, value, _ := strings.Cut(option, "=")
		if fields[name] == nil || value == "" {
			return c, badCallf("--catalog-set takes NAME=VALUE, for the names %s. Secrets go in $TARN_CATALOG_TOKEN or $TARN_CATALOG_CREDENTIAL",
				strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		*fields[name] = value
	}
	c.NoTags = tags == "false"
	if !c.NoTags && tags != "true" {
		return c, badCallf("--catalog-set tags is true or false, not %q", tags)
	}
	return c, nil
}

func (p *place) folder() string { return cmp.Or(p.dir, os.Getenv("TARN_DIR"), "tarn-data") }

func (p *place) lakeLocation() string { return cmp.Or(p.lake, os.Getenv("TARN_LAKE")) }

func (p *place) trustedFile() string { return cmp.Or(p.caFile, os.Getenv("TARN_TLS_CA")) }

// trusting returns nil for no file.
func trusting(caFile string) (*tls.Config, error) {
	if caFile == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(caFile)
	trusted := x509.NewCertPool()
	if err != nil || !trusted.AppendCertsFromPEM(pem) {
		return nil, badCallf("%s is not a readable file of PEM certificates", caFile)
	}
	return &tls.Config{RootCAs: trusted}, nil
}

// open lets a flag overrule the environment, and there a server overrule a folder.
func (a *app) open(ctx context.Context) (*tarn.DB, error) {
	address := cmp.Or(a.server, os.Getenv("TARN_SERVER"))
	if a.dir != "" || a.lake != "" || address == "" {
		catalog, err := a.catalog()
		if err != nil {
			return nil, err
		}
		onWait := tarn.WithWaitNotice(func(table, holder string) { a.notef("Waiting for table %s, which is held by %s.", table, holder) })
		return tarn.Open(a.folder(), tarn.WithLake(a.lakeLocation()), tarn.WithCatalog(catalog), tarn.WithRetryFor(a.retryFor), onWait)
	}
	if a.catalogURL != "" || len(a.catalogOptions) > 0 {
		return nil, badCallf("a server has its own catalog: give --catalog to tarn serve")
	}
	options := []tarn.Option{tarn.WithRetryFor(a.retryFor), tarn.WithToken(os.Getenv("TARN_TOKEN"))}
	if secure, err := trusting(a.trustedFile()); err != nil {
		return nil, err
	} else if secure != nil {
		options = append(options, tarn.WithTLS(secure))
	} else if a.useTLS {
		options = append(options, tarn.WithTLS(&tls.Config{}))
	}
	db, err := tarn.Connect(ctx, address, options...)
	if errors.Is(err, tarn.ErrDenied) {
		err = fmt.Errorf("%w. Put a token in $TARN_TOKEN", err)
	} else if err != nil && strings.Contains(err.Error(), "server preface") {
		err = fmt.Errorf("%w. If it uses TLS, add --tls or --tls-ca", err)
	}
	return db, err
}

func (a *app) withDB(ctx context.Context, use func(*tarn.DB) error) error {
	db, err := a.open(ctx)
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}

func (a *app) withTable(ctx context.Context, name string, use func(*tarn.Table) error) error {
	return a.withDB(ctx, func(db *tarn.DB) error {
		table, err := db.Table(ctx, name)
		if err != nil {
			return err
		}
		return use(table)
	})
}
