#include "photos.h"

#include "files/picture_write.h"
#include "report.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

// A Mac leaves "._NAME.jpg" beside each photo on a shared drive.
static int is_photo(const struct dirent *entry) {
    return entry->d_name[0] != '.' && entry->d_type != DT_DIR && picture_name_is_known(entry->d_name);
}

bool photos_list(const char *folder, photo_list *photos) {
    *photos = (photo_list){0};
    int count = scandir(folder, &photos->entries, is_photo, versionsort);
    if (count < 0) return FAIL("%s: %s", folder, strerror(errno));
    photos->count = count;
    return count || FAIL("%s: the folder has no .png, .jpg or .jpeg files", folder);
}

const char *photos_name(const photo_list *photos, int index) { return photos->entries[index]->d_name; }

void photos_release(photo_list *photos) {
    for (int i = 0; i < photos->count; i++) free(photos->entries[i]);
    free(photos->entries);
}
