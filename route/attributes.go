package route

import (
	"bytes"
	"mime"
	"net/url"
	"slices"
	"strings"

	"cdcrelay/event"
)

const attributePrefix = "ce_"

// isAttribute reports whether a header is a CloudEvents attribute. It ignores case, as the CloudEvents SDKs do.
func isAttribute(name []byte) bool {
	return len(name) >= len(attributePrefix) && strings.EqualFold(string(name[:len(attributePrefix)]), attributePrefix)
}

// checkAttributes removes blank CloudEvents attributes. It returns a fault if a header would make consumers reject the
// record.
func checkAttributes(headers []event.Header, columnContentType []byte) ([]event.Header, *event.Fault) {
	headers = slices.DeleteFunc(headers, func(header event.Header) bool {
		return isAttribute(header.Key) && len(bytes.TrimSpace(header.Value)) == 0
	})
	for _, header := range headers {
		if flaw := attributeFlaw(header, columnContentType); flaw != "" {
			detail := flaw + ", so the record is no valid CloudEvent; insert a corrected event and discard this one, or set --cloudevents=false and retry"
			return headers, &event.Fault{Cause: event.BadHeaders, Detail: detail}
		}
	}
	return headers, nil
}

func attributeFlaw(header event.Header, columnContentType []byte) string {
	if bytes.Equal(header.Key, contentTypeHeader) && !bytes.Equal(header.Value, columnContentType) {
		if _, _, err := mime.ParseMediaType(string(header.Value)); err != nil {
			return "the header content-type is not a media type"
		}
	}
	if !isAttribute(header.Key) {
		return ""
	}
	name := header.Key[len(attributePrefix):]
	is := func(other string) bool { return bytes.EqualFold(name, []byte(other)) }
	unfit := func(r rune) bool { return illegalInTopic(r) || r == '.' || r == '_' || r == '-' }
	switch {
	case len(name) == 0 || bytes.ContainsFunc(name, unfit):
		return "a header's name has other than letters and digits after ce_"
	case is("data") || is("datacontenttype"):
		return "a header is named ce_data or ce_datacontenttype"
	case is("dataschema"):
		if uri, err := url.Parse(string(header.Value)); err != nil || !uri.IsAbs() {
			return "the header ce_dataschema is not an absolute URI"
		}
	}
	return ""
}
