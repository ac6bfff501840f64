import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Sends a record for each line "ID KEY PADDING VALUE" on standard input, where PADDING is the size of a header that makes
 * the record as large as the relay's. It prints one line for each record once Kafka has taken or refused it.
 * Arguments: brokers, topic. All settings are the defaults, except that it never gives a record up for taking too long.
 */
public class ProduceLines {
    public static void main(String[] args) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0], "client.id", "java", "delivery.timeout.ms", Integer.MAX_VALUE);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> {
                String[] fields = line.split(" ", 4);
                var record = new ProducerRecord<>(args[1], fields[1], fields[3]);
                record.headers().add("id", fields[0].getBytes()).add("padding", new byte[Integer.parseInt(fields[2])]);
                producer.send(record, (metadata, error) -> System.out.println(error == null ? "sent" : "refused: " + error));
            });
        }
    }
}
