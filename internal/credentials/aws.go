package credentials

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/aws/aws-msk-iam-sasl-signer-go/signer"
	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/rds/auth"
	"github.com/aws/smithy-go/logging"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/smallfile"
)

// regionInHost finds the region in the names that AWS gives to MSK brokers and RDS endpoints.
var regionInHost = regexp.MustCompile(`\.([a-z]{2}(?:-[a-z]+)+-\d+)\.(?:rds\.)?amazonaws\.com(?:\.cn)?\.?$`)

// awsSessionName names the session of an assumed role, unless the user has. The SDK would invent a new name for each token.
// The name is part of the principal, and MSK refuses to renew a connection's login for another principal.
const awsSessionName = "cdcrelay"

// awsFileVariables name the files that the SDK reads whole.
var awsFileVariables = []string{
	"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
}

// loadAWS loads the AWS credentials and region. The region in the host's name wins, because a token is good only in its own region.
func loadAWS(ctx context.Context, host string) (aws.Config, error) {
	for _, variable := range awsFileVariables {
		if smallfile.TooLarge(os.Getenv(variable)) {
			return aws.Config{}, problem.New(problem.Setup, "the file of %s cannot be used: %v", variable, smallfile.ErrTooLarge).WithFix("check its path")
		}
	}
	config, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithLogger(logging.Nop{}),
		awsconfig.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
			o.RoleSessionName = cmp.Or(o.RoleSessionName, awsSessionName)
		}),
		awsconfig.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) { o.RoleSessionName = cmp.Or(o.RoleSessionName, awsSessionName) }))
	if err != nil {
		return config, problem.New(problem.Setup, "the AWS configuration cannot be loaded: %v", err).
			WithFix("correct AWS_PROFILE, the other AWS_* variables or the files in ~/.aws")
	}
	if match := regionInHost.FindStringSubmatch(host); match != nil {
		config.Region = match[1]
	}
	if config.Region == "" {
		return config, problem.New(problem.Setup, "the AWS region of %q is not known", host).WithFix("set AWS_REGION")
	}
	// The SDK's error is left out: it can quote what a credential process printed.
	if _, err := config.Credentials.Retrieve(ctx); err != nil {
		return config, fmt.Errorf("AWS gives no credentials for %q; give the relay a role, or set AWS_PROFILE or "+
			"AWS_ACCESS_KEY_ID, and check them with `aws sts get-caller-identity`", host)
	}
	return config, nil
}

func mskToken(ctx context.Context, host string) (string, time.Time, error) {
	config, err := loadAWS(ctx, host)
	if err != nil {
		return "", time.Time{}, err
	}
	token, expiry, err := signer.GenerateAuthTokenFromCredentialsProvider(ctx, config.Region, config.Credentials)
	return token, time.UnixMilli(expiry), err
}

// RDSToken returns a password with which to log in to RDS or Aurora within the next 15 minutes.
func RDSToken(ctx context.Context, host string, port uint16, user string) (string, error) {
	config, err := loadAWS(ctx, host)
	if err != nil {
		return "", err
	}
	return auth.BuildAuthToken(ctx, net.JoinHostPort(host, strconv.Itoa(int(port))), config.Region, user, config.Credentials)
}
