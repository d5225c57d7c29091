package s3test

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// object is an object or a part of one. Its exported fields are those of a listing.
type object struct {
	Key, ETag    string
	Size         int
	LastModified time.Time
	data         []byte
	// header is that of the request that began the object, and has its metadata.
	header http.Header
}

type upload struct {
	Key       string
	ID        string `xml:"UploadId"`
	Initiated time.Time
	header    http.Header
	parts     map[int]*object
}

// leastPartBytes holds for every part of an upload but the last.
const leastPartBytes = 5 << 20

func (s *Server) serve(w http.ResponseWriter, r Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !strings.Contains(r.Header.Get("Authorization"), "Credential="+AccessKey+"/"):
		fail(w, http.StatusForbidden, "InvalidAccessKeyId")
	case r.bucket != Bucket:
		fail(w, http.StatusNotFound, "NoSuchBucket")
	case r.Query.Has("list-type"):
		s.listObjects(w, r)
	case r.Query.Has("uploads") && r.Method == http.MethodGet:
		s.listUploads(w, r)
	case r.Query.Has("uploads"):
		s.serial++
		u := &upload{r.Key, fmt.Sprintf("upload/%08d", s.serial), time.Now(), r.Header, map[int]*object{}}
		s.uploads[u.ID] = u
		answer(w, "InitiateMultipartUploadResult", u)
	case r.Query.Has("uploadId"):
		s.serveUpload(w, r)
	case r.Method == http.MethodPut && r.Header.Get("If-None-Match") == "*" && s.objects[r.Key] != nil:
		fail(w, http.StatusPreconditionFailed, "PreconditionFailed")
	case r.Method == http.MethodPut:
		s.objects[r.Key] = s.newObject(w, r.Key, r.body, r.Header)
	case r.Method == http.MethodDelete:
		delete(s.objects, r.Key)
		w.WriteHeader(http.StatusNoContent)
	case s.objects[r.Key] == nil:
		fail(w, http.StatusNotFound, "NoSuchKey")
	default:
		s.objects[r.Key].send(w, r)
	}
}

func (s *Server) newObject(w http.ResponseWriter, key string, data []byte, header http.Header) *object {
	s.serial++
	o := &object{key, fmt.Sprintf(`"%d"`, s.serial), len(data), time.Now(), data, header}
	w.Header().Set("ETag", o.ETag)
	return o
}

func (o *object) send(w http.ResponseWriter, r Request) {
	if len(o.data) == 0 && r.Header.Get("Range") != "" {
		fail(w, http.StatusRequestedRangeNotSatisfiable, "InvalidRange")
		return
	}
	for name, values := range o.header {
		if strings.HasPrefix(name, "X-Amz-Meta-") {
			w.Header()[name] = values
		}
	}
	w.Header().Set("ETag", o.ETag)
	http.ServeContent(w, &http.Request{Method: r.Method, Header: r.Header}, "", o.LastModified, bytes.NewReader(o.data))
}

func pageSize(r Request, name string) int {
	size, _ := strconv.Atoi(r.Query.Get(name))
	return min(cmp.Or(size, 1000), 1000)
}

func (s *Server) listObjects(w http.ResponseWriter, r Request) {
	type common struct{ Prefix string }
	var page struct {
		Contents              []*object
		CommonPrefixes        []common
		IsTruncated           bool
		NextContinuationToken string
	}
	prefix, last := r.Query.Get("prefix"), r.Query.Get("continuation-token")
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		rest, inside := strings.CutPrefix(key, prefix)
		name, _, deeper := strings.Cut(rest, "/")
		listed := key
		deeper = deeper && r.Query.Has("delimiter")
		if deeper {
			listed = prefix + name + "/"
		}
		if !inside || key <= r.Query.Get("start-after") || listed <= last {
			continue
		}
		if len(page.Contents)+len(page.CommonPrefixes) == pageSize(r, "max-keys") {
			page.IsTruncated, page.NextContinuationToken = true, last
			break
		}
		last = listed
		if deeper {
			page.CommonPrefixes = append(page.CommonPrefixes, common{listed})
		} else {
			page.Contents = append(page.Contents, s.objects[key])
		}
	}
	answer(w, "ListBucketResult", page)
}

// listUploads goes by id alone, which is order enough for paging.
func (s *Server) listUploads(w http.ResponseWriter, r Request) {
	var page struct {
		Upload        []*upload
		IsTruncated   bool
		NextKeyMarker string
		NextIDMarker  string `xml:"NextUploadIdMarker"`
	}
	for _, id := range slices.Sorted(maps.Keys(s.uploads)) {
		if u := s.uploads[id]; strings.HasPrefix(u.Key, r.Query.Get("prefix")) && id > r.Query.Get("upload-id-marker") {
			if page.IsTruncated = len(page.Upload) == pageSize(r, "max-uploads"); page.IsTruncated {
				break
			}
			page.Upload, page.NextKeyMarker, page.NextIDMarker = append(page.Upload, u), u.Key, id
		}
	}
	answer(w, "ListMultipartUploadsResult", page)
}

func (s *Server) serveUpload(w http.ResponseWriter, r Request) {
	switch u := s.uploads[r.Query.Get("uploadId")]; {
	case u == nil || u.Key != r.Key:
		fail(w, http.StatusNotFound, "NoSuchUpload")
	case r.Method == http.MethodPut:
		number, _ := strconv.Atoi(r.Query.Get("partNumber"))
		u.parts[number] = s.newObject(w, r.Key, r.body, nil)
	case r.Method == http.MethodGet:
		answer(w, "ListPartsResult", struct{ Part []*object }{slices.Collect(maps.Values(u.parts))})
	case r.Method == http.MethodDelete:
		delete(s.uploads, u.ID)
		w.WriteHeader(http.StatusNoContent)
	default:
		s.complete(w, r, u)
	}
}

func (s *Server) complete(w http.ResponseWriter, r Request, u *upload) {
	var wanted struct {
		Part []struct {
			PartNumber int
			ETag       string
		}
	}
	if xml.Unmarshal(r.body, &wanted) != nil {
		fail(w, http.StatusBadRequest, "MalformedXML")
		return
	}
	var data []byte
	for i, named := range wanted.Part {
		part := u.parts[named.PartNumber]
		if part == nil || part.ETag != named.ETag || part.Size < leastPartBytes && i < len(wanted.Part)-1 {
			fail(w, http.StatusBadRequest, "InvalidPart")
			return
		}
		data = append(data, part.data...)
	}
	delete(s.uploads, u.ID)
	s.objects[u.Key] = s.newObject(w, u.Key, data, u.header)
	answer(w, "CompleteMultipartUploadResult", s.objects[u.Key])
}
