package expr

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

type tokenKind int

const (
	endToken tokenKind = iota
	wordToken
	quotedNameToken
	stringToken
	numberToken
	symbolToken
)

type token struct {
	kind tokenKind
	// text is without its quotes.
	text string
	// at is the offset of the token's first byte.
	at int
}

// is reports whether the token is this keyword or symbol.
func (t token) is(text string) bool {
	return (t.kind == wordToken || t.kind == symbolToken) && strings.EqualFold(t.text, text)
}

// lexer keeps its first error, after which it gives only the end token.
type lexer struct {
	text   string
	offset int
	next   token
	err    error
}

func (l *lexer) failf(at int, format string, args ...any) {
	if l.err == nil {
		position := utf8.RuneCountInString(l.text[:at]) + 1
		l.err = errs.Invalidf("filter, at character %d: %s", position, fmt.Sprintf(format, args...))
	}
	l.offset, l.next = len(l.text), token{at: len(l.text)}
}

// advance returns the next token and moves past it.
func (l *lexer) advance() token {
	current := l.next
	rest := strings.TrimLeftFunc(l.text[l.offset:], unicode.IsSpace)
	at := len(l.text) - len(rest)
	kind, text, size := l.scan(rest, at)
	if l.err == nil {
		l.offset, l.next = at+size, token{kind, text, at}
	}
	return current
}

var (
	numberPrefix = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?`)
	quotes       = map[byte]tokenKind{'\'': stringToken, '"': quotedNameToken, '`': quotedNameToken}
	symbols      = []string{"(", ")", ",", "<=", ">=", "<>", "!=", "==", "=", "<", ">"}
)

func (l *lexer) scan(rest string, at int) (kind tokenKind, text string, size int) {
	if rest == "" {
		return endToken, "", 0
	}
	if kind, isQuote := quotes[rest[0]]; isQuote {
		text, after, closed := schema.CutQuoted(rest[1:], rest[:1])
		if !closed {
			l.failf(at, "this %s is never closed", rest[:1])
		}
		return kind, text, len(rest) - len(after)
	}
	for _, symbol := range symbols {
		if strings.HasPrefix(rest, symbol) {
			return symbolToken, symbol, len(symbol)
		}
	}
	word, _ := schema.CutWord(rest)
	// A word that goes on past a number, such as 2nd, is a name.
	if number := numberPrefix.FindString(rest); number != "" && len(number) >= len(word) {
		return numberToken, number, len(number)
	}
	if word == "" {
		_, size := utf8.DecodeRuneInString(rest)
		l.failf(at, "%q has no meaning here", rest[:size])
	}
	return wordToken, word, len(word)
}

func (l *lexer) accept(text string) bool {
	if !l.next.is(text) {
		return false
	}
	l.advance()
	return true
}

func (l *lexer) require(text string) {
	if !l.accept(text) {
		l.expected(fmt.Sprintf("%q", text))
	}
}

func (l *lexer) expected(what string) {
	if l.next.kind == endToken {
		l.failf(l.next.at, "expected %s, but the filter ends", what)
		return
	}
	l.failf(l.next.at, "expected %s at %.40q", what, l.text[l.next.at:])
}
