package iceberg

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"strings"
	"time"

	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/tarn-db/tarn/internal/base/errs"
)

const (
	defaultScope = "catalog"
	// polarisScope asks for all the client's roles. Polaris knows no scope "catalog".
	polarisScope = "PRINCIPAL_ROLE:ALL"
	invalidScope = "invalid_scope"
)

func (c *restClient) authorize(request *http.Request, payload []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.SigningName != "":
		return c.sign(request, payload)
	case c.Credential != "":
		if !c.token.Valid() {
			token, err := c.fetchToken(request.Context())
			if err != nil {
				return err
			}
			c.token = token
		}
		request.Header.Set("Authorization", "Bearer "+c.token.AccessToken)
	case c.Token != "":
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	return nil
}

func (c *restClient) fetchToken(ctx context.Context) (*oauth2.Token, error) {
	id, secret, hasID := strings.Cut(c.Credential, ":")
	if !hasID {
		id, secret = "", id
	}
	flow := clientcredentials.Config{
		ClientID: id, ClientSecret: secret, AuthStyle: oauth2.AuthStyleInParams,
		TokenURL: c.tokenURL(), Scopes: []string{cmp.Or(c.Scope, defaultScope)},
	}
	ctx = context.WithValue(ctx, oauth2.HTTPClient, c.http)
	token, err := flow.Token(ctx)
	if refused, is := errors.AsType[*oauth2.RetrieveError](err); is && refused.ErrorCode == invalidScope && c.Scope == "" {
		flow.Scopes = []string{polarisScope}
		return flow.Token(ctx)
	}
	return token, err
}

func (c *restClient) tokenURL() string { return cmp.Or(c.TokenURL, c.URL+"/v1/oauth/tokens") }

// tokenError says why no token was given. It has no status, which could pass for that of the call that needed one.
func (c *restClient) tokenError(refused *oauth2.RetrieveError) error {
	status := refused.Response.StatusCode
	said := (&statusError{status, cmp.Or(strings.TrimSpace(refused.ErrorCode+" "+refused.ErrorDescription), messageOf(refused.Body))}).Error()
	switch {
	case isTransient(status):
		return errs.Newf(errs.ErrRetry, "%s, which gives the catalog's tokens, is not available: %s", c.tokenURL(), said)
	case refused.ErrorCode == invalidScope:
		return errs.Newf(errs.ErrDenied, "%s gives no token of that scope: %s. Name another with --catalog-set scope=SCOPE", c.tokenURL(), said)
	case isUnsupported(status) || status < http.StatusBadRequest:
		return errs.Invalidf("%s gives no tokens: %s. Name the place that does with --catalog-set token-url=URL", c.tokenURL(), said)
	}
	return errs.Newf(errs.ErrDenied, "%s gives no token for $TARN_CATALOG_CREDENTIAL: %s", c.tokenURL(), said)
}

// sign finds credentials as AWS's own tools do.
func (c *restClient) sign(request *http.Request, payload []byte) error {
	ctx := request.Context()
	if c.aws == nil {
		loaded, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(c.SigningRegion))
		if err != nil {
			return errs.Invalidf("AWS's configuration cannot be read: %w", err)
		} else if loaded.Region == "" {
			return errs.Invalidf("signing needs a region. Set signing-region or $AWS_REGION")
		}
		c.aws = &loaded
	}
	credentials, err := c.aws.Credentials.Retrieve(ctx)
	if err != nil {
		return errs.Newf(errs.ErrDenied, "there are no AWS credentials to sign with: %s", err.Error())
	}
	sum := sha256.Sum256(payload)
	request.Header.Set("X-Amz-Content-Sha256", hex.EncodeToString(sum[:]))
	return signer.NewSigner().SignHTTP(ctx, credentials, request, hex.EncodeToString(sum[:]), c.SigningName, c.aws.Region, time.Now())
}
