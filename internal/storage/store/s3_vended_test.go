package store

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/tarn-db/tarn/internal/testing/expect"
)

func TestVendedCredentialsAreRenewedBeforeTheyExpire(t *testing.T) {
	t.Parallel()
	now, issued, life := time.Unix(0, 0), 0, time.Hour
	var outage error
	renew := func(context.Context) (aws.Credentials, error) {
		issued++
		return aws.Credentials{AccessKeyID: strconv.Itoa(issued), CanExpire: true, Expires: now.Add(life)}, outage
	}
	first, _ := renew(ctx)
	vended := newVendedCredentials(first, renew, func() time.Time { return now })
	after := func(wait time.Duration, want string) {
		t.Helper()
		now = now.Add(wait)
		got, err := vended.Retrieve(ctx)
		expect.Error(t, err, nil)
		wantText(t, got.AccessKeyID, want)
	}
	after(54*time.Minute, "1")
	life = time.Minute
	after(2*time.Minute, "2")
	// A short life is not spent on renewals.
	after(29*time.Second, "2")

	// While the catalog is down they serve to their end, and it is not asked at each request.
	outage = errors.New("down")
	after(2*time.Second, "2")
	after(time.Second, "2")
	wantText(t, strconv.Itoa(issued), "3")
	now = now.Add(time.Minute)
	_, err := vended.Retrieve(ctx)
	expect.Error(t, err, outage)
	outage = nil
	after(0, "5")
}
