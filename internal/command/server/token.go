package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// token returns the directory's token, and makes one if there is none.
func (d *dataDir) token() (string, error) {
	saved, err := os.ReadFile(d.file(tokenFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	token, err := parseToken(saved)
	if err != nil {
		return "", fmt.Errorf("%s %w: put one word in it, or delete it to get a new token", d.file(tokenFile), err)
	}
	if token == "" {
		token = rand.Text()
	}
	// Scripts send the file's content without its trailing newlines. So a file with CRLF, a byte order mark or UTF-16
	// is saved again as the bare token.
	if strings.TrimRight(string(saved), "\n") == token {
		return token, nil
	}
	return token, d.write(tokenFile, []byte(token+"\n"))
}

// parseToken refuses what no client could send in a header. Its errors never quote the token.
func parseToken(saved []byte) (string, error) {
	text, _, err := transform.Bytes(encoding.BOMOverride(encoding.UTF8.NewDecoder()), saved)
	if err != nil {
		return "", fmt.Errorf("is not text (%w)", err)
	}
	token := strings.TrimSpace(string(text))
	for _, r := range token {
		switch {
		case r == '\n' || r == '\r':
			return "", errors.New("has more than one line")
		case unicode.IsSpace(r):
			return "", errors.New("has a space inside the token")
		case r == unicode.ReplacementChar:
			return "", errors.New("is not UTF-8 text")
		case !unicode.IsGraphic(r):
			return "", fmt.Errorf("has the unprintable character %U", r)
		}
	}
	return token, nil
}
