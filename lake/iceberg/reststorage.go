package iceberg

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// This file asks a catalog how to reach the files of a table that it has placed.

const accessKeySetting = "s3.access-key-id"

// storageSettings returns Iceberg's properties for the table's location. With credentials among them, they must not be kept or shown.
// It loads the table, since every catalog that vends does so there, and the reply says whose they are.
func (f cataloged) storageSettings(ctx context.Context, withCredentials bool) (map[string]string, error) {
	config, err := f.rest.configuration(ctx)
	if err != nil {
		return nil, err
	}
	result := loadResult{withCredentials: withCredentials}
	if err := f.rest.call(ctx, http.MethodGet, tableRoute(f.layout), nil, &result); err != nil {
		return nil, err
	}
	var named struct {
		UUID string `json:"table-uuid"`
	}
	if json.Unmarshal(result.Metadata, &named) != nil || !strings.EqualFold(named.UUID, f.layout.UUID) {
		return nil, errs.Corruptf("the catalog %s has another table under the name %s.%s", f.rest.URL, f.layout.Namespace, f.layout.Name)
	}
	settings := map[string]string{}
	for _, layer := range []map[string]string{config.Defaults, config.Overrides, result.Config, result.credentialsFor(f.layout.Hosting.Location)} {
		maps.Copy(settings, layer)
	}
	return settings, nil
}

// credentialsFor picks the storage credentials with the longest prefix of a location, as the specification says.
func (r loadResult) credentialsFor(location string) (settings map[string]string) {
	longest := -1
	for _, c := range r.Credentials {
		if len(c.Prefix) > longest && strings.HasPrefix(location+"/", c.Prefix) {
			longest, settings = len(c.Prefix), c.Config
		}
	}
	return settings
}

func (f cataloged) access(ctx context.Context) (access store.S3Access, err error) {
	settings, err := f.storageSettings(ctx, f.layout.Hosting.Vended)
	if err != nil {
		return access, err
	}
	access.Endpoint, access.Region = settings["s3.endpoint"], cmp.Or(settings["s3.region"], settings["client.region"])
	access.VirtualHosted = strings.EqualFold(settings["s3.path-style-access"], "false")
	// A catalog that has stopped vending leaves the process's own credentials.
	if settings[accessKeySetting] != "" {
		access.Credentials, access.Renew = credentialsIn(settings), f.renew
	}
	return access, nil
}

func (f cataloged) renew(ctx context.Context) (aws.Credentials, error) {
	settings, err := f.storageSettings(ctx, true)
	if err == nil && settings[accessKeySetting] == "" {
		err = errs.Newf(errs.ErrDenied, "the catalog %s vends no more", f.rest.URL)
	}
	return credentialsIn(settings), err
}

func credentialsIn(settings map[string]string) aws.Credentials {
	c := aws.Credentials{AccessKeyID: settings[accessKeySetting], SecretAccessKey: settings["s3.secret-access-key"], SessionToken: settings["s3.session-token"]}
	if ms, err := strconv.ParseInt(cmp.Or(settings["s3.session-token-expires-at-ms"], settings["expiration-time"]), 10, 64); err == nil {
		c.CanExpire, c.Expires = true, time.UnixMilli(ms)
	}
	return c
}
