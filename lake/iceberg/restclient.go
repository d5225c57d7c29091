package iceberg

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/oauth2"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
)

const (
	// Writes may wait for a read of the catalog, but not for a commit.
	readTimeout   = 10 * time.Second
	commitTimeout = time.Minute
	maxReplyBytes = 256 << 20
	// statusTokenExpired is the specification's own.
	statusTokenExpired = 419
)

// restClient calls an Iceberg REST catalog. iceberg-go's client would parse the
// metadata before we saw it, and so round the defaults of columns.
type restClient struct {
	api.Catalog
	http *http.Client

	mu sync.Mutex
	// config is nil until the catalog has given it.
	config *restConfig
	token  *oauth2.Token
	aws    *aws.Config
}

// restConfig is the catalog's CatalogConfig.
type restConfig struct {
	Defaults, Overrides map[string]string
	// Endpoints is empty if the catalog does not say which calls it has.
	Endpoints []string
}

// mayServe reports whether the catalog lists a call such as "POST /namespaces", or lists none.
func (c *restConfig) mayServe(call string) bool {
	return len(c.Endpoints) == 0 || slices.Contains(c.Endpoints, strings.Replace(call, " ", " /v1/{prefix}", 1))
}

func newRESTClient(c api.Catalog) *restClient {
	c.URL = strings.TrimRight(c.URL, "/")
	return &restClient{Catalog: c, http: &http.Client{
		// A redirect could take a secret elsewhere, or turn a commit into a read.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// statusError is a catalog's answer other than success.
type statusError struct {
	status  int
	message string
}

func (r *statusError) Error() string {
	return fmt.Sprintf("%d %s: %.1000s", r.status, http.StatusText(r.status), r.message)
}

func statusOf(err error) int {
	if r, is := errors.AsType[*statusError](err); is {
		return r.status
	}
	return 0
}

// isTransient reports whether the same request may get another status later.
func isTransient(status int) bool {
	return status >= http.StatusInternalServerError && status != http.StatusNotImplemented ||
		status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
}

func isUnsupported(status int) bool {
	return status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented
}

func isUnauthenticated(status int) bool {
	return status == http.StatusUnauthorized || status == statusTokenExpired
}

// isRefused reports whether the catalog knew who asked, did nothing, and would answer the same again.
func isRefused(err error) bool {
	status := statusOf(err)
	return status >= http.StatusBadRequest && !isTransient(status) && !isUnauthenticated(status)
}

// call sends a request to a route such as "/namespaces". body and result may be nil.
func (c *restClient) call(ctx context.Context, method, route string, body, result any) error {
	config, err := c.configuration(ctx)
	if err != nil {
		return err
	}
	// An override of the URL is not followed, so that secrets go only where the user said.
	root := strings.TrimSuffix(c.URL+"/v1/"+strings.Trim(cmp.Or(config.Overrides["prefix"], config.Defaults["prefix"]), "/"), "/")
	return c.explain(ctx, c.send(ctx, method, root+route, body, result))
}

// explain classes the error of a request. It always keeps the catalog's own message.
func (c *restClient) explain(ctx context.Context, err error) error {
	_, unreachable := errors.AsType[*url.Error](err)
	noToken, _ := errors.AsType[*oauth2.RetrieveError](err)
	anonymous := c.Token == "" && c.Credential == "" && c.SigningName == ""
	switch status := statusOf(err); {
	case err == nil || ctx.Err() != nil:
		return err
	case noToken != nil:
		return c.tokenError(noToken)
	case anonymous && (isUnauthenticated(status) || status == http.StatusForbidden):
		return errs.Newf(errs.ErrDenied, "the catalog %s answers %w. Tarn has no credentials for it: give them in $TARN_CATALOG_TOKEN or $TARN_CATALOG_CREDENTIAL", c.URL, err)
	case isUnauthenticated(status):
		return errs.Newf(errs.ErrDenied, "the catalog %s refuses Tarn's credentials: %w", c.URL, err)
	case status == http.StatusForbidden:
		return errs.Newf(errs.ErrDenied, "the catalog %s does not allow the request: %w", c.URL, err)
	case unreachable || isTransient(status):
		return errs.Newf(errs.ErrRetry, "the catalog %s is not available: %w", c.URL, err)
	}
	return fmt.Errorf("the catalog %s: %w", c.URL, err)
}

func (c *restClient) configuration(ctx context.Context) (*restConfig, error) {
	c.mu.Lock()
	config := c.config
	c.mu.Unlock()
	if config != nil {
		return config, nil
	}
	address := c.URL + "/v1/config"
	if c.Warehouse != "" {
		address += "?warehouse=" + url.QueryEscape(c.Warehouse)
	}
	config = new(restConfig)
	if err := c.send(ctx, http.MethodGet, address, nil, config); isRefused(err) && statusOf(err) != http.StatusForbidden {
		// The status must not pass for that of a missing table.
		return nil, errs.Invalidf("the catalog %s gives no configuration: %s. Check its URL and warehouse", c.URL, err.Error())
	} else if err != nil {
		return nil, c.explain(ctx, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.config = config
	return config, nil
}

func (c *restClient) send(ctx context.Context, method, address string, body, result any) (err error) {
	timeout := commitTimeout
	if method == http.MethodGet {
		timeout = readTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var payload []byte
	if body != nil {
		if payload, err = json.Marshal(body); err != nil {
			return err
		}
	}
	table, is := result.(*loadResult)
	if !is {
		table = new(loadResult)
	}
	reply, err := c.exchange(ctx, method, address, payload, table)
	// A token can be revoked before it expires. The refused request did nothing.
	if c.Credential != "" && isUnauthenticated(statusOf(err)) {
		c.mu.Lock()
		c.token = nil
		c.mu.Unlock()
		reply, err = c.exchange(ctx, method, address, payload, table)
	}
	if err != nil || result == nil {
		return err
	}
	if err := json.Unmarshal(reply, result); err != nil {
		return fmt.Errorf("its reply is not an Iceberg catalog's: %w", err)
	}
	return nil
}

// exchange makes the request conditional on the table's tag, if that is set, and replaces it by the reply's.
func (c *restClient) exchange(ctx context.Context, method, address string, payload []byte, table *loadResult) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if table.tag != "" {
		request.Header.Set("If-None-Match", table.tag)
	}
	if table.withCredentials {
		request.Header.Set("X-Iceberg-Access-Delegation", "vended-credentials")
	}
	if err := c.authorize(request, payload); err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err != nil {
		return nil, &url.Error{Op: method, URL: address, Err: err}
	} else if response.StatusCode < http.StatusMultipleChoices {
		table.tag = response.Header.Get("ETag")
		return reply, nil
	}
	return nil, &statusError{response.StatusCode, messageOf(reply)}
}

// messageOf returns the message of an error's body, or else all of it, since a proxy answers in its own way.
func messageOf(reply []byte) string {
	var failure struct{ Error struct{ Message string } }
	_ = json.Unmarshal(reply, &failure)
	return cmp.Or(failure.Error.Message, strings.Join(strings.Fields(string(reply)), " "))
}
