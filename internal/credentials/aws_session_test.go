package credentials

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

func TestEveryMSKTokenHasTheSameSessionName(t *testing.T) {
	sessions := make(chan string, 2)
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sessions <- r.FormValue("RoleSessionName")
		fmt.Fprint(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
			<AccessKeyId>AKIDEXAMPLE</AccessKeyId><SecretAccessKey>hunter2</SecretAccessKey><SessionToken>token</SessionToken>
			<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`)
	}))
	defer sts.Close()
	identity := filepath.Join(t.TempDir(), "identity")
	if err := os.WriteFile(identity, []byte("identity"), 0o600); err != nil {
		t.Fatal(err)
	}
	useStaticAWS(t, "us-east-1")
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_ENDPOINT_URL_STS": sts.URL, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
		"AWS_WEB_IDENTITY_TOKEN_FILE": identity, "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/relay",
	} {
		t.Setenv(name, value)
	}
	for given, want := range map[string]string{"": awsSessionName, "chosen": "chosen"} {
		t.Setenv("AWS_ROLE_SESSION_NAME", given)
		for range 2 {
			if _, _, err := (Kafka{Mechanism: MSKIAM}).Token(t.Context(), "kafka.internal"); err != nil {
				t.Fatal(err)
			}
			if got := <-sessions; got != want {
				t.Errorf("the session is named %q, want %q", got, want)
			}
		}
	}
}
