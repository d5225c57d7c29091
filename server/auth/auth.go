// Package auth says what the bearer of a token may do.
package auth

import (
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
)

const shortestToken = 16

// Tokens gives each token's role. It holds their hashes, so the time that a
// lookup takes says nothing about them. Nil lets everyone do everything.
type Tokens map[[sha256.Size]byte]rpc.Role

// Parse reads lines of a role and a token. Errors call the text name, and never quote it.
func Parse(name, text string) (Tokens, error) {
	tokens := Tokens{}
	for i, line := range strings.Split(text, "\n") {
		words := strings.Fields(line)
		if len(words) == 0 || words[0][0] == '#' {
			continue
		}
		role := rpc.Role(slices.Index(rpc.RoleNames, strings.ToLower(words[0])))
		switch {
		case len(words) != 2 || role <= rpc.NoRole || role > rpc.AdminRole:
			return nil, errs.Invalidf("%s line %d: write read, write or admin, then a token", name, i+1)
		case len(words[1]) < shortestToken:
			return nil, errs.Invalidf("%s line %d: a token needs at least %d characters", name, i+1, shortestToken)
		case tokens[sha256.Sum256([]byte(words[1]))] != rpc.NoRole:
			return nil, errs.Invalidf("%s line %d: that token is on an earlier line too", name, i+1)
		}
		tokens[sha256.Sum256([]byte(words[1]))] = role
	}
	if len(tokens) == 0 {
		return nil, errs.Invalidf("%s has no token", name)
	}
	return tokens, nil
}

// Only returns the tokens that are just this one, an admin's.
func Only(token string) Tokens { return Tokens{sha256.Sum256([]byte(token)): rpc.AdminRole} }

// Role returns what a token allows.
func (t Tokens) Role(token string) rpc.Role {
	if t == nil {
		return rpc.AdminRole
	}
	return t[sha256.Sum256([]byte(token))]
}

// Bearer returns the token in the value of an Authorization header, or nothing.
func Bearer(header string) string {
	if scheme, token, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}
