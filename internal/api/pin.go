package api

import (
	"fmt"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// The limits of pins.
const (
	DefaultPinTerm = time.Hour
	LongestPinTerm = 7 * 24 * time.Hour
	// MostPins is how many one namespace holds at a time.
	MostPins = 2000
)

// PinOptions says how long a pin is to last.
type PinOptions struct {
	// Term is at most 7 days. Zero means an hour.
	Term time.Duration
}

// Pin keeps all the tables of a namespace readable as they were at one moment.
type Pin struct {
	// ID goes in Query.At.
	ID string `json:"id"`
	// CatalogURL is an Iceberg REST catalog whose tables are all at the pin. It is empty without a server that serves HTTP.
	CatalogURL string    `json:"catalog_url" wire:"-"`
	Expires    time.Time `json:"expires"`
}

// PinID is what a pin's id says. So any node knows where to ask about a pin, and an expired one needs no record.
type PinID struct {
	Namespace string
	// ExpiresMillis is a Unix time.
	ExpiresMillis int64
	Random        uint64
}

const pinSuffixFormat = "%011x-%016x"

// String returns the id.
func (p PinID) String() string {
	return p.Namespace + "." + fmt.Sprintf(pinSuffixFormat, p.ExpiresMillis, p.Random)
}

// ParsePinID undoes String. It leaves the namespace for its user to check.
func ParsePinID(text string) (p PinID, _ error) {
	namespace, suffix, _ := strings.Cut(text, ".")
	p.Namespace = namespace
	if _, err := fmt.Sscanf(suffix, "%x-%x", &p.ExpiresMillis, &p.Random); err != nil || namespace == "" || p.String() != text {
		return PinID{}, errs.Invalidf("%.120q is not the id of a pin. Give one that tarn pin has printed", text)
	}
	return p, nil
}

// Expires returns when the pin's term ends.
func (p PinID) Expires() time.Time { return time.UnixMilli(p.ExpiresMillis).UTC() }

// MarshalText stores an id as its text.
func (p PinID) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText is ParsePinID.
func (p *PinID) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePinID(string(text))
	return err
}
