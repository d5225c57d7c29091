package lake

import (
	"path"
	"regexp"

	"github.com/google/uuid"

	"github.com/tarn-db/tarn/internal/base/env"
)

// FileUUID returns a UUID for the name of a new file. It is of version 8, whose bits are the maker's
// to choose, and its third group is 8a17. Other engines use versions 4 and 7.
func FileUUID(e env.Env) uuid.UUID {
	id := e.UUID()
	id[6], id[7] = 0x8a, 0x17
	return id
}

var fileUUID = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f]{4}-8a17-[0-9a-f]{4}-[0-9a-f]{12}`)

// WrittenByTarn reports whether a file's name shows that no other engine made it.
func WrittenByTarn(key string) bool { return fileUUID.MatchString(path.Base(key)) }
