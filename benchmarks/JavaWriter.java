import java.util.ArrayList;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.io.hfile.*;
import org.apache.hadoop.hbase.regionserver.*;

/** HBase's own writer on the cells of the HFile args[0], which are in memory first. Prints its best of five times. */
public class JavaWriter {
    public static void main(String[] args) throws Exception {
        var conf = HBaseConfiguration.create();
        var disk = FileSystem.getLocal(conf).getRawFileSystem();
        var cells = new ArrayList<Cell>();
        var scanner = HFile.createReader(disk, new Path(args[0]), conf).getScanner(conf, false, false);
        for (boolean more = scanner.seekTo(); more; more = scanner.next()) {
            cells.add(KeyValueUtil.copyToNewKeyValue(scanner.getCell()));
        }
        long best = Long.MAX_VALUE;
        for (int round = 0; round < 5; round++) {
            var context = new HFileContextBuilder().withBlockSize(16 << 10).withIncludesTags(false).build();
            var file = new Path(args[0] + "-java");
            long started = System.nanoTime();
            var writer = new StoreFileWriter.Builder(conf, CacheConfig.DISABLED, disk)
                .withFilePath(file).withBloomType(BloomType.ROW).withFileContext(context).build();
            for (Cell cell : cells) {
                writer.append(cell);
            }
            writer.close();
            best = Math.min(best, System.nanoTime() - started);
            disk.delete(file, false);
        }
        System.out.println(best / 1e9);
    }
}
